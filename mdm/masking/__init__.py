"""Masking schemes: which states a model is trained on, and how its errors there are weighed."""
