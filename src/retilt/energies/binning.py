"""Kernels that turn values into cells, and cells into whatever a learner reads."""

import numpy as np

from retilt.arrays import Array
from retilt.compiling import kernel


@kernel
def find_cells(values: Array, edges: Array, cells: Array) -> None:
    """1 + the number of edges below each value; 0 for NaN. `edges` has a power-of-two length."""
    places = np.empty(256, np.uint64)
    for start in range(0, len(values), 256):
        block, out = values[start : start + 256], cells[start : start + 256]
        for row in range(len(block)):
            places[row] = 0
        # Many searches advance together, so none waits for its own last load.
        step = np.uint64(len(edges) // 2)
        while step:
            probe = edges[step - np.uint64(1) :]
            for row in range(len(block)):
                places[row] += step * np.uint64(probe[places[row]] < block[row])
            step >>= np.uint64(1)
        for row in range(len(block)):
            out[row] = (places[row] + np.uint64(1)) * np.uint64(block[row] == block[row])


@kernel
def look_up(table: Array, codes: Array, out: Array) -> None:
    for row in range(len(codes)):
        out[row] = table[codes[row]]


@kernel
def fingerprint(cells: Array) -> Array:
    """Equal for rows with equal cells (FNV-1a)."""
    keys = np.ones(cells.shape[1], np.uint64)
    for column in range(len(cells)):
        for row in range(len(keys)):
            keys[row] = (keys[row] ^ np.uint64(cells[column, row])) * np.uint64(0x100000001B3)
    return keys


@kernel
def transposed(lines: Array) -> Array:
    """In blocks that stay in cache, which NumPy's copy does not."""
    out = np.empty((lines.shape[1], len(lines)), lines.dtype)
    for start in range(0, len(out), 512):
        block = out[start : start + 512]
        for column in range(len(lines)):
            line = lines[column, start:]
            for row in range(len(block)):
                block[row, column] = line[row]
    return out
