"""The presets. They install as `mdm.configs`."""
