"""Mazes with one route from start to end."""

from .task import Maze

__all__ = ["Maze"]
