"""Objectives: pure functions from network outputs and a trajectory batch to named losses."""
