"""Trajectory types, spaces and array layouts. Nothing here imports TensorFlow."""
