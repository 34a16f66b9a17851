"""V-trace, objectives, optimisers and the update step."""
