"""Runs environments in worker processes, and replaces those that fail. No TensorFlow."""
