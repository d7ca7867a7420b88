"""Presenting stored results. Nothing here needs a model."""
