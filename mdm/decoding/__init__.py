"""Decoding: one loop, and the orders in which it fills in an answer."""
