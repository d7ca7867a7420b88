"""The package's functions: what the commands do, from Python. Overrides become settings here, and go no further."""
