"""The level `remote`: simulators that connect over TCP. Each connection is a row."""
