"""A matrix of observables, one line a row, that is never built whole."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from retilt.arrays import Array, added, generator
from retilt.features import Features
from retilt.runtime import PARTITION_ROWS, each, over_partitions
from retilt.tables.schema import Values

CACHED_NUMBERS = 1_000_000  # a partition of this many float64 stays in cache between two uses


class Design(ABC):
    """Work on a slice of rows is apart from work on the coefficients, which is done once."""

    rows: int
    width: int
    partition_rows: int = PARTITION_ROWS

    def expand(self, theta: Array) -> Any:
        """The coefficients, in the form that `dot_rows` reads."""
        return theta

    def collect(self, sums: Array) -> Array:
        """The added results of `tdot_rows`, as one number a coefficient."""
        return sums

    @abstractmethod
    def dot_rows(self, expanded: Any, rows: slice) -> Array: ...

    @abstractmethod
    def tdot_rows(self, values: Array, rows: slice) -> Array: ...

    def dot(self, theta: Array) -> Array:
        expanded = self.expand(theta)
        return np.concatenate(self.over(lambda rows: self.dot_rows(expanded, rows)))

    def tdot(self, values: Array) -> Array:
        return self.collect(added(self.over(lambda rows: self.tdot_rows(values[rows], rows))))

    def over(self, work: Any) -> list[Any]:
        return over_partitions(work, self.rows, self.partition_rows)


class Blocks(Design):
    """A dense block (one line an observable), then one-hot blocks held as codes."""

    def __init__(self, dense: Array, codes: Sequence[Array] = (), sizes: Sequence[int] = ()):
        self.dense, self.codes, self.sizes = dense, list(codes), list(sizes)
        ends = list(accumulate([len(dense), *sizes]))
        self.spans = [slice(*pair) for pair in zip(ends, ends[1:])]  # noqa: RUF007
        self.rows, self.width = dense.shape[1], ends[-1]
        self.partition_rows = int(np.clip(CACHED_NUMBERS // len(dense), 4096, PARTITION_ROWS))

    @classmethod
    def of(cls, features: Features, sides: Sequence[Values], rows: Sequence[int]) -> "Blocks":
        """The features of all sides' rows, one side after the other."""
        dense = np.empty((1 + len(features.lines), sum(rows)))
        dense[0] = 1

        def fill(index: int) -> None:
            for side, part in zip(sides, np.split(dense[index + 1], np.cumsum(rows)[:-1])):
                features.lines[index].fill(side, part)

        each(fill, range(len(features.lines)), sum(rows))
        codes = each(
            lambda b: np.concatenate([b.codes(s) for s in sides]), features.cells, sum(rows)
        )
        return cls(dense, codes, [block.size for block in features.cells])

    def take(self, rows: Array) -> "Blocks":
        return Blocks(self.dense.take(rows, axis=1), [c[rows] for c in self.codes], self.sizes)

    def dot_rows(self, expanded: Array, rows: slice) -> Array:
        scores = expanded[: len(self.dense)] @ self.dense[:, rows]
        for codes, span in zip(self.codes, self.spans):
            scores += expanded[span].take(codes[rows])
        return scores

    def tdot_rows(self, values: Array, rows: slice) -> Array:
        counts = (np.bincount(c[rows], values, size) for c, size in zip(self.codes, self.sizes))
        return np.concatenate([self.dense[:, rows] @ values, *counts])

    def diagonal(self, curvature: Array) -> Array:
        sums = self.tdot(curvature)
        sums[: len(self.dense)] = [line**2 @ curvature for line in self.dense]
        return sums

    def gram(self, curvature: Array) -> Array:
        """X' diag(curvature) X."""
        lower = added(self.over(lambda rows: self._lower_gram(curvature[rows], rows)))
        return np.tril(lower) + np.tril(lower, -1).T

    def _lower_gram(self, curvature: Array, rows: slice) -> Array:
        gram, count = np.zeros((self.width, self.width)), len(self.dense)
        root = np.sqrt(curvature)
        scaled = self.dense[:, rows] * root
        gram[:count, :count] = scaled @ scaled.T
        if self.codes:
            scaled *= root
        for index, (span, size) in enumerate(zip(self.spans, self.sizes)):
            codes = self.codes[index][rows]
            for line, values in enumerate(scaled):
                gram[span, line] = np.bincount(codes, values, size)
            for other, across, width in zip(self.codes[: index + 1], self.spans, self.sizes):
                joint = np.bincount(codes * width + other[rows], curvature, size * width)
                gram[span, across] = joint.reshape(size, width)
        return gram


def sketch(curvature: Array, count: int) -> tuple[Array, Array]:
    """About `count` rows, drawn in proportion to their curvature, and what each stands for."""
    total = curvature.sum()
    if len(curvature) <= count or not total > 0:
        return np.arange(len(curvature)), curvature
    step = total / count
    marks = (np.arange(count) + generator().random(count)) * step
    drawn = np.searchsorted(np.cumsum(curvature), marks).clip(max=len(curvature) - 1)
    rows, repeats = np.unique(drawn, return_counts=True)
    return rows, repeats * step
