"""Games of several players: their tables, who sits where, and the worker that hosts them."""
