"""Accuracy by decoder and stratum."""
