"""The update step: algorithms and their losses, V-trace, replay and optimisers."""
