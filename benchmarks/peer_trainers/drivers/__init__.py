"""Programs that run inside a peer's virtual environment, one for each peer."""
