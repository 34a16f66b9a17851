"""Settings: their schema, flags, files and presets."""
