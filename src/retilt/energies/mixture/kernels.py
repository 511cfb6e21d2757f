"""Kernels of the mixture. `z` and `present` have one line a column, and one column a row."""

import numpy as np

from retilt.arrays import Array
from retilt.compiling import kernel

CHUNK = 256
NEGLIGIBLE = 1e-4  # a row's share in a component


@kernel
def distances(z: Array, present: Array, means: Array, roots: Array, out: Array) -> None:
    """|root (z - mean)|^2 for each component and row, over the row's present columns."""
    size, rows = z.shape
    apart, residual, total = np.empty((size, CHUNK)), np.empty(CHUNK), np.empty(CHUNK)
    for first in range(0, rows, CHUNK):
        count = min(CHUNK, rows - first)
        for k in range(len(means)):
            for row in range(count):
                total[row] = 0
            for i in range(size):
                line, there, own = z[i, first:], present[i, first:], apart[i]
                mean, scale = means[k, i], roots[k, i, i]
                for row in range(count):
                    own[row] = (line[row] - mean) * there[row]
                    residual[row] = scale * own[row]
                for j in range(i):
                    earlier, factor = apart[j], roots[k, i, j]
                    for row in range(count):
                        residual[row] += factor * earlier[row]
                for row in range(count):
                    total[row] += residual[row] * residual[row] * there[row]
            result = out[k, first:]
            for row in range(count):
                result[row] = min(total[row], 1e36)


@kernel
def moments(
    z: Array,
    present: Array,
    members: Array,
    pulled: Array,
    seen: Array,
    means: Array,
    scatters: Array,
) -> None:
    """Each component's weight in each column, mean and scatter, under the weights `pulled`."""
    size, rows = z.shape
    chosen, weights, flat = np.empty(rows + 1, np.int64), np.empty(rows), np.empty(size * rows)
    for k in range(len(means)):
        count = 0
        for row in range(rows):
            chosen[count] = row
            count += members[k, row] > NEGLIGIBLE
        apart = flat[: size * count].reshape(size, count)
        for place in range(count):
            weights[place] = pulled[k, chosen[place]]
        for i in range(size):
            line, there, mass, total = z[i], present[i], 0.0, 0.0
            for place in range(count):
                row = chosen[place]
                mass += weights[place] * there[row]
                total += weights[place] * line[row]
            seen[k, i], means[k, i] = mass, total / (mass + 1e-30)
            mean, own = means[k, i], apart[i]
            for place in range(count):
                own[place] = (line[chosen[place]] - mean) * there[chosen[place]]
            for j in range(i + 1):
                other, total = apart[j], 0.0
                for place in range(count):
                    total += weights[place] * own[place] * other[place]
                scatters[k, i, j] = scatters[k, j, i] = total
