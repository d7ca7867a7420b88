"""Decides what stored results show, and returns that as data. Pages, terminals and docs only show it."""
