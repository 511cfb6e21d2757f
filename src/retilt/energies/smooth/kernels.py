"""Kernels for terms that are tables over cells, products of coordinates, or boxes."""

import numpy as np

from retilt.arrays import Array
from retilt.compiling import kernel

CHUNK = 2048
SCAN_GROUPS = 16


@kernel
def add_tables(
    scores: Array, start: int, codes: Array, lines: Array, starts: Array, tables: Array
) -> None:
    """Table k begins at `starts[k]`, and is read at the codes of line `lines[k]`."""
    for k in range(len(lines)):
        line, table = codes[lines[k], start : start + len(scores)], tables[starts[k] :]
        for row in range(len(scores)):
            scores[row] += table[line[row]]


@kernel
def sum_tables(
    values: Array, start: int, codes: Array, lines: Array, starts: Array, sums: Array
) -> None:
    for k in range(len(lines)):
        line, table = codes[lines[k], start : start + len(values)], sums[starts[k] :]
        for row in range(len(values)):
            table[line[row]] += values[row]


@kernel
def add_products(scores: Array, start: int, lines: Array, pairs: Array, theta: Array) -> None:
    for first in range(0, len(scores), CHUNK):
        part = scores[first : first + CHUNK]
        for k in range(len(pairs)):
            a, b = lines[pairs[k, 0], start + first :], lines[pairs[k, 1], start + first :]
            factor = theta[k]
            for row in range(len(part)):
                part[row] += factor * a[row] * b[row]


@kernel
def sum_products(values: Array, start: int, lines: Array, pairs: Array, sums: Array) -> None:
    for first in range(0, len(values), CHUNK):
        part = values[first : first + CHUNK]
        for k in range(len(pairs)):
            a, b = lines[pairs[k, 0], start + first :], lines[pairs[k, 1], start + first :]
            total = np.float32(0)
            for row in range(len(part)):
                total += part[row] * a[row] * b[row]
            sums[k] += total


@kernel
def add_flags(scores: Array, start: int, flags: Array, theta: Array) -> None:
    for k in range(len(flags)):
        line, factor = flags[k, start:], theta[k]
        for row in range(len(scores)):
            scores[row] += factor * np.float32(line[row])


@kernel
def sum_flags(values: Array, start: int, flags: Array, sums: Array) -> None:
    for k in range(len(flags)):
        line, total = flags[k, start:], np.float32(0)
        for row in range(len(values)):
            total += values[row] * np.float32(line[row])
        sums[k] = total


@kernel
def joint_codes(first: Array, second: Array, down: Array, across: Array, out: Array) -> None:
    for row in range(len(out)):
        out[row] = down[first[row]] + across[second[row]]


@kernel
def histogram(codes: Array, slope: Array, curvature: Array, size: int) -> Array:
    sums = np.zeros((size, 2))
    for row in range(len(codes)):
        sums[codes[row], 0] += slope[row]
        sums[codes[row], 1] += curvature[row]
    return sums


@kernel
def scan_pairs(groups: Array, start: int, slope: Array, curvature: Array, pairs: Array) -> Array:
    """For each pair of columns, the residual's chi-square on a coarse table, in sigmas."""
    sigmas = np.zeros(len(pairs))
    sums = np.empty((SCAN_GROUPS * SCAN_GROUPS, 2), np.float32)
    for k in range(len(pairs)):
        a, b = groups[pairs[k, 0], start:], groups[pairs[k, 1], start:]
        for cell in range(len(sums)):
            sums[cell, 0] = sums[cell, 1] = 0
        for row in range(len(slope)):
            place = np.uint8(a[row] * SCAN_GROUPS + b[row])
            sums[place, 0] += slope[row]
            sums[place, 1] += curvature[row]
        excess, freedom = 0.0, 1e-9
        for cell in range(len(sums)):
            share = sums[cell, 1] / (sums[cell, 1] + 1)
            excess += sums[cell, 0] ** 2 / (sums[cell, 1] + 1) - share
            freedom += share * share
        sigmas[k] = excess / np.sqrt(2 * freedom)
    return sigmas


@kernel
def mark_box(cells: Array, sides: Array, inside: Array) -> None:
    """A side is (column, low, high, wanted): is the cell in [low, high], or must it not be?"""
    for row in range(len(inside)):
        inside[row] = 1
    for k in range(len(sides)):
        line, wanted = cells[sides[k, 0]], sides[k, 3] == 1
        low, high = np.uint16(sides[k, 1]), np.uint16(sides[k, 2])
        for row in range(len(inside)):
            inside[row] &= np.uint8(((line[row] >= low) & (line[row] <= high)) == wanted)


@kernel
def add_boxes(scores: Array, cells: Array, sides: Array, ends: Array, theta: Array) -> None:
    inside = np.empty((1, len(scores)), np.uint8)
    for k in range(len(theta)):
        mark_box(cells, sides[ends[k] : ends[k + 1]], inside[0])
        add_flags(scores, 0, inside, theta[k:])


@kernel
def best_side(
    cells: Array,
    inside: Array,
    slope: Array,
    curvature: Array,
    columns: Array,
    sizes: Array,
    categorical: Array,
    prices: Array,
    whole: float,
    side: Array,
) -> tuple[float, float]:
    """Fills the side that best narrows a box. Returns the gain with it, less its price, and
    without it. `whole` is the curvature of all rows, which the intercept spans."""
    rows, count = np.empty(len(inside) + 1, np.uint32), 0
    for row in range(len(inside)):
        rows[count] = row
        count += inside[row]
    picked = np.empty((count, 2), np.float32)
    all_slope = all_curvature = 0.0
    for place in range(count):
        picked[place, 0], picked[place, 1] = slope[rows[place]], curvature[rows[place]]
        all_slope += picked[place, 0]
        all_curvature += picked[place, 1]
    best = -np.inf
    for column in columns:
        sums, line = np.zeros((sizes[column], 2), np.float32), cells[column]
        for place in range(count):
            cell = line[rows[place]]
            sums[cell, 0] += picked[place, 0]
            sums[cell, 1] += picked[place, 1]
        # A range is one level, or the numbers up to a cut, with or without the missing ones.
        for low in range(1 if categorical[column] or sums[0, 1] == 0 else 2):
            g = h = 0.0
            for high in range(low, sizes[column]):
                if categorical[column]:
                    g = h = 0.0
                g, h = g + sums[high, 0], h + sums[high, 1]
                if sums[high, 0] == 0:
                    continue
                within = _gain(g, h, whole) - prices[column]
                outside = _gain(all_slope - g, all_curvature - h, whole) - prices[column]
                if max(within, outside) > best:
                    best = max(within, outside)
                    side[0], side[1] = column, high if categorical[column] else low
                    side[2], side[3] = high, within >= outside
    return best, _gain(all_slope, all_curvature, whole)


@kernel
def _gain(slope: float, curvature: float, whole: float) -> float:
    return slope * slope / (2 * max(0.0, curvature * (1 - curvature / whole)) + 4)
