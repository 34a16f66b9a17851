"""The server that trains on simulators which connect to it over a socket."""
