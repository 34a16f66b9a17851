"""The wiring and life of a run."""
