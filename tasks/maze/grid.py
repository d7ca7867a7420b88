"""Carving mazes and finding their paths. A grid is a boolean array that is true where a cell is open.

Cells are numbered in reading order. The functions are compiled by numba and cached on disk.
"""

import numpy as np
from numpy.random import Generator

from ..compiled import compiled

_WALL_SHARES = (0.3, 0.45)  # near the share at which the open cells fall apart, so that routes wind


@compiled
def carve(size: int, straight: float, rng: Generator) -> np.ndarray:
    """A perfect maze by depth-first search, which goes straight on, where it can, with that probability."""
    side = 2 * size + 1
    grid = np.zeros((side, side), np.bool_)
    grid[1, 1] = True
    trail = [(1, 1, 0, 0)]  # a room, and the direction that led into it
    while trail:
        row, column, down, right = trail[-1]
        ways = [
            (dr, dc)
            for dr, dc in ((0, 1), (1, 0), (0, -1), (-1, 0))
            if 0 < row + 2 * dr < side and 0 < column + 2 * dc < side and not grid[row + 2 * dr, column + 2 * dc]
        ]
        if not ways:
            trail.pop()
            continue
        if (down, right) not in ways or rng.random() >= straight:
            down, right = ways[int(rng.random() * len(ways))]
        grid[row + down, column + right] = grid[row + 2 * down, column + 2 * right] = True
        trail.append((row + 2 * down, column + 2 * right, down, right))
    return grid


def scatter(side: int, rng: Generator) -> tuple[np.ndarray, int, int]:
    """A maze with loops, whose walls fall at random, and two cells that lie far apart in it."""
    while True:
        grid = rng.random((side, side)) >= rng.uniform(*_WALL_SHARES)
        table = neighbours(grid)
        start = int(moves_from(table, rng.integers(grid.size)).argmax())
        moves = moves_from(table, start)
        if moves.max() >= min(2.5 * side, side**2 / 3):
            return grid, start, int(rng.choice(np.flatnonzero(moves >= 0.8 * moves.max())))


@compiled
def moves_from(table: np.ndarray, origin: int) -> np.ndarray:
    """The length of a shortest route to each cell, and -1 where there is none."""
    moves = np.full(len(table), -1)
    moves[origin] = 0
    reached = [origin]
    for cell in reached:
        for neighbour in table[cell]:
            if neighbour >= 0 and moves[neighbour] < 0:
                moves[neighbour] = moves[cell] + 1
                reached.append(neighbour)
    return moves


def walk_down(table: np.ndarray, start: int, end: int) -> np.ndarray:
    """The shortest path that always takes the first neighbour which is nearer to `end`. There must be one."""
    moves, path = moves_from(table, end), [start]
    while (cell := path[-1]) != end:
        path.append(next(other for other in table[cell] if other >= 0 and moves[other] < moves[cell]))
    return np.array(path)


@compiled
def neighbours(grid: np.ndarray) -> np.ndarray:
    """(cells, 4): each open cell's open neighbour to the right, below, to the left and above, or -1."""
    height, width = grid.shape
    table = np.full((grid.size, 4), -1)
    for row in range(height):
        for column in range(width):
            for way, (r, c) in enumerate(((row, column + 1), (row + 1, column), (row, column - 1), (row - 1, column))):
                if grid[row, column] and 0 <= r < height and 0 <= c < width and grid[r, c]:
                    table[row * width + column, way] = r * width + c
    return table


@compiled
def find_path(table: np.ndarray, start: int, end: int) -> np.ndarray:
    """A shortest path with both its ends; empty if there is none."""
    parent = np.full(len(table), -1)
    parent[end] = end
    reached = [end]
    for cell in reached:
        for neighbour in table[cell]:
            if neighbour >= 0 and parent[neighbour] < 0:
                parent[neighbour] = cell
                reached.append(neighbour)
    if parent[start] < 0:
        return np.empty(0, np.int64)
    path = [start]
    while path[-1] != end:
        path.append(parent[path[-1]])
    return np.array(path)


@compiled
def longest_corridor(table: np.ndarray, path: np.ndarray) -> int:
    """The longest run of path cells, its ends excluded, with fewer than three open neighbours."""
    longest = run = 0
    for cell in path[1:-1]:
        run = run + 1 if (table[cell] >= 0).sum() < 3 else 0
        longest = max(longest, run)
    return longest


@compiled
def filling_order(table: np.ndarray, path: np.ndarray) -> np.ndarray:
    """Each cell's rank: the round of dead-end filling that takes it, then the path from its start."""
    ranks = np.full(len(table), -1)
    ranks[path] = 0
    exits = (table >= 0).sum(axis=1)
    dead_ends = [cell for cell in range(len(table)) if ranks[cell] < 0 and exits[cell] <= 1]
    for cell in dead_ends:
        ranks[cell] = 0
    for cell in dead_ends:
        for neighbour in table[cell]:
            if neighbour >= 0 and ranks[neighbour] < 0:
                exits[neighbour] -= 1
                if exits[neighbour] <= 1:
                    ranks[neighbour] = ranks[cell] + 1
                    dead_ends.append(neighbour)
    ranks[ranks < 0] = ranks.max() + 1  # loops beside the path, which filling never reaches
    ranks[path] = ranks.max() + np.arange(len(path))
    return ranks
