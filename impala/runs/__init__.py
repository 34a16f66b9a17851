"""Wires the other rooms together to train, test, export and load a run."""
