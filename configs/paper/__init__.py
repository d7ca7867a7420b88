"""The published set-ups."""
