"""Kernels on bags. Row r has the flags `flags[ends[r] : ends[r + 1]]`.

Indices are unsigned, which spares a check for negative ones at each step.
"""

import numpy as np

from retilt.arrays import Array
from retilt.compiling import kernel

MOMENTUM, MEMORY = np.float32(0.9), np.float32(0.99)
FLOOR = np.float32(1e-2)  # so that a rare flag takes short steps


@kernel
def fill(
    lines: Array,
    firsts: Array,
    codes: Array,
    starts: Array,
    lengths: Array,
    letters: int,
    ends: Array,
    flags: Array,
) -> None:
    """Flag 0, one for each line whose group is not 0, and one for each run of known letters.

    `firsts` has each line's first flag, and then that of the runs of 2 letters, of 3, and so on.
    """
    kmers = firsts[len(lines) :]
    used = ends[0] = 0
    for row in range(len(ends) - 1):
        flags[used] = 0
        used += 1
        for line in range(len(lines)):
            flags[used] = firsts[line] + lines[line, row] - 1
            used += lines[line, row] != 0
        for first in range(starts[row], starts[row] + lengths[row] - 1):
            run = np.int64(codes[first]) - 1
            for extra in range(min(len(kmers), starts[row] + lengths[row] - 1 - first)):
                code = np.int64(codes[first + extra + 1])
                if run < 0 or code == 0:
                    break
                run = run * letters + code - 1
                flags[used] = kmers[extra] + run
                used += 1
        ends[row + 1] = used


@kernel
def dot(ends: Array, flags: Array, theta: Array, scores: Array) -> None:
    for row in range(len(scores)):
        total = 0.0
        for place in range(ends[row], ends[row + 1]):
            total += theta[flags[place]]
        scores[row] = total


@kernel
def tdot(ends: Array, flags: Array, values: Array, sums: Array) -> None:
    for row in range(len(values)):
        value = values[row]
        for place in range(ends[row], ends[row + 1] if value else ends[row]):
            sums[flags[place]] += value


@kernel
def gram(ends: Array, flags: Array, rows: Array, weights: Array, places: Array, out: Array) -> None:
    """Half of X' diag(weights) X, over these rows and the flags that have a place."""
    own = np.empty(np.int64((ends[1:] - ends[:-1]).max()), np.uint32)
    for index in range(len(rows)):
        count, weight = 0, weights[index]
        for flag in flags[ends[rows[index]] : ends[rows[index] + 1]]:
            if places[flag] >= 0:
                own[count] = places[flag]
                count += 1
        for i in range(count):
            line = out[own[i]]
            line[own[i]] += weight / 2
            for j in range(i):
                line[own[j]] += weight


@kernel
def embed(ends: Array, flags: Array, table: Array, lines: Array) -> None:
    """The sum of each row's flags' lines of `table`, as a column of `lines`."""
    total = np.empty(table.shape[1], np.float32)
    for row in range(lines.shape[1]):
        for unit in range(len(total)):
            total[unit] = 0
        for place in range(ends[row], ends[row + 1]):
            flag = flags[place]
            for unit in range(len(total)):
                total[unit] += table[flag, unit]
        for unit in range(len(total)):
            lines[unit, row] = total[unit]


@kernel
def descend(
    ends: Array, flags: Array, slopes: Array, table: Array, state: Array, rate: float
) -> None:
    """One step of Adam. `slopes` has one line a row; `state` the gradient and its two means."""
    gradient, mean, square = state[0], state[1], state[2]
    for row in range(len(slopes)):
        for place in range(ends[row], ends[row + 1]):
            flag = flags[place]
            for unit in range(table.shape[1]):
                gradient[flag, unit] += slopes[row, unit]
    step, one = np.float32(rate), np.float32(1)
    for flag in range(len(table)):
        for unit in range(table.shape[1]):
            fresh = gradient[flag, unit] + np.float32(1e-12)  # denormal numbers are slow
            mean[flag, unit] += (one - MOMENTUM) * (fresh - mean[flag, unit])
            square[flag, unit] += (one - MEMORY) * (fresh * fresh - square[flag, unit])
            table[flag, unit] -= step * mean[flag, unit] / np.sqrt(square[flag, unit] + FLOOR)
            gradient[flag, unit] = 0
