"""Settings: their keys, how presets and overrides resolve to them, and the names of classes."""
