"""Carries a run over a fault or a resume: an episode in progress is its seed and its actions."""
