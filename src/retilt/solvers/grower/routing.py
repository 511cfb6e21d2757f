"""Kernels that send rows down trees.

A small tree is a list of splits, each a line (leaf, column, low, high): the leaf's rows whose bin
is outside [low, high] move to a new leaf. Whole-column compares vectorise; walking does not.
A category's split has low > high, and looks its bins up in `goes_left`.
"""

import numpy as np

from retilt.arrays import Array
from retilt.compiling import kernel

CHUNK = 4096


@kernel
def flatten(
    column: Array, left: Array, sides: Array, categorical: Array, splits: Array, goes_left: Array
) -> None:
    """Write a tree's nodes as a list of splits; unused lines keep their column of -1."""
    leaf = np.zeros(len(left), np.int64)
    for step in range(len(left) // 2):
        child = 2 * step + 1
        for node in range(child):
            if left[node] == child:
                leaf[child], leaf[child + 1] = leaf[node], step + 1
                high = 0
                for b in range(sides.shape[1]):
                    goes_left[step, b] = sides[node, b]
                    high = b if sides[node, b] else high
                splits[step, 0], splits[step, 1] = leaf[node], column[node]
                splits[step, 2] = 256 if categorical[column[node]] else 1 - sides[node, 0]
                splits[step, 3] = high


@kernel
def route(by_column: Array, start: int, splits: Array, goes_left: Array, leaves: Array) -> None:
    """The leaves of the rows from `start` on."""
    for row in range(len(leaves)):
        leaves[row] = 0
    for step in range(len(splits)):
        if splits[step, 1] < 0:
            break
        line = by_column[splits[step, 1], start : start + len(leaves)]
        old, new = np.uint8(splits[step, 0]), np.uint8(step + 1)
        if splits[step, 2] > splits[step, 3]:
            lookup = goes_left[step]
            for row in range(len(leaves)):
                moves = (leaves[row] == old) & (lookup[line[row]] == 0)
                leaves[row] = max(leaves[row], np.uint8(new * moves))
        else:
            low, high = np.uint8(splits[step, 2]), np.uint8(splits[step, 3])
            for row in range(len(leaves)):
                moves = (leaves[row] == old) & ((line[row] < low) | (line[row] > high))
                leaves[row] = new if moves else leaves[row]


@kernel
def leaf_sums(leaves: Array, channel: Array, amounts: Array, count: int) -> Array:
    """Two channels' sums in each leaf."""
    # Eight copies: adding to one place twice in a row makes the processor wait.
    sums, total = np.zeros((8, 2 * count)), np.zeros((count, 2))
    for row in range(len(leaves)):
        sums[row & 7, np.uint32(2 * leaves[row] + channel[row])] += amounts[row]
    for copy in range(8):
        for place in range(2 * count):
            total[place // 2, place % 2] += sums[copy, place]
    return total


@kernel
def scale_by_leaf(ratios: Array, leaves: Array, factors: Array) -> None:
    for row in range(len(leaves)):
        ratios[row] *= factors[leaves[row]]


@kernel
def add_trees(
    scores: Array, by_column: Array, start: int, splits: Array, goes_left: Array, values: Array
) -> None:
    buffer = np.empty(CHUNK, np.uint8)
    for first in range(0, len(scores), CHUNK):
        part = scores[first : first + CHUNK]
        leaves = buffer[: len(part)]
        for tree in range(len(splits)):
            route(by_column, start + first, splits[tree], goes_left[tree], leaves)
            value = values[tree]
            for row in range(len(part)):
                part[row] += value[leaves[row]]


@kernel
def walk(by_column: Array, column: Array, left: Array, goes_left: Array) -> Array:
    """Each row's last node, in a tree of any size."""
    reached = np.empty(by_column.shape[1], np.int64)
    for row in range(len(reached)):
        node = 0
        while left[node]:
            node = left[node] + 1 - goes_left[node, by_column[column[node], row]]
        reached[row] = node
    return reached
