"""The run folder and its checkpoints, in every released format."""
