"""The best recipes for two CPU cores."""
