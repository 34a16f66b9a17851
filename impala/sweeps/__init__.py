"""Many runs from one command: seeds, grids, searches and populations."""
