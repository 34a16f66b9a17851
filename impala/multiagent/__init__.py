"""Games of several players: seats, opponents and self-play."""
