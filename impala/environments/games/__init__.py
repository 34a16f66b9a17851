"""Games of several players: their interface, PettingZoo's games and scripted players."""
