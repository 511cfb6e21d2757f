"""A grower's settings, and the tree that it returns."""

from dataclasses import dataclass

import numpy as np

from retilt.arrays import Array
from retilt.losses import LOG, Loss
from retilt.solvers.grower.growth import BINS, grow


@dataclass(frozen=True)
class Limits:
    leaves: int | None = None
    depth: int | None = None
    least_mass: float = 0.0
    prior_mass: float = 0.0  # keeps rare levels from sorting to the ends by chance


@dataclass(frozen=True)
class Tree:
    """One entry a node. A leaf has `left` 0; a right child follows its sibling."""

    column: Array
    left: Array
    goes_left: Array
    totals: Array


@dataclass(frozen=True)
class Grower:
    """Binned columns, in both layouts: histograms read rows, and routing reads columns."""

    by_row: Array
    by_column: Array
    sizes: Array
    categorical: Array
    loss: Loss
    limits: Limits

    def classes(self, rows: Array, classes: Array, weights: Array, count: int) -> Tree:
        """Each row adds its weight to its class's channel. `rows` (uint32) is reordered."""
        return self._grow(rows, classes, weights[:, None], count, 0)

    def targets(self, rows: Array, targets: Array, weights: Array) -> Tree:
        """Each row adds its weight to channel 0, and its weighted targets to the others."""
        amounts = np.ascontiguousarray(np.column_stack([weights, targets * weights[:, None]]))
        return self._grow(rows, np.zeros(len(weights), np.uint8), amounts, amounts.shape[1], 1)

    def _grow(self, rows: Array, channel: Array, amounts: Array, channels: int, first: int) -> Tree:
        limits = self.limits
        depth = len(rows) if limits.depth is None else limits.depth
        leaves = max(1, min(limits.leaves or len(rows), len(rows), 2 ** min(depth, 40)))
        best_first = leaves == limits.leaves
        slots = leaves + 1 if best_first else len(rows).bit_length() + 3
        pool = np.empty((slots, len(self.sizes), BINS, channels))
        nodes = np.zeros((2 * leaves - 1, 6), np.int64)
        goes_left = np.zeros((len(nodes), BINS), np.uint8)
        totals = np.empty((len(nodes), channels))
        count = grow(
            self.by_row, self.by_column, self.sizes, self.categorical, channel, amounts, rows,
            first, self.loss is LOG, float(limits.least_mass), float(limits.prior_mass), depth,
            best_first, pool, nodes, goes_left, totals,
        )  # fmt: skip
        kept = nodes[:, 0], nodes[:, 1], goes_left, totals
        return Tree(*(array[:count].copy() for array in kept))
