"""A row as a bag of flags, and rows of them as a design."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from retilt.arrays import Array, added
from retilt.energies.rows import Binned, Rows, Sample
from retilt.energies.sparse import kernels
from retilt.runtime import each
from retilt.solvers.design import Design
from retilt.tables.sequences import LETTERS, Letters

NUMBER_BINS = 48
FEW_KMERS, MOST_KMERS = 500, 20_000  # of one length
LONGEST_KMER = 6


class Bags(Design):
    """Flag 0 is in every row. A flag counts as often as it occurs."""

    def __init__(self, ends: Array, flags: Array, width: int) -> None:
        self.ends, self.flags, self.width, self.rows = ends, flags, width, len(ends) - 1

    def dot_rows(self, expanded: Array, rows: slice) -> Array:
        scores = np.empty(rows.stop - rows.start)
        kernels.dot(self.ends[rows.start :], self.flags, expanded, scores)
        return scores

    def gram(self, rows: Array, weights: Array, flags: Array) -> Array:
        """X' diag(weights) X, over these rows and flags."""
        places = np.full(self.width, -1)
        places[flags] = np.arange(len(flags))

        def half(part: slice) -> Array:
            out = np.zeros((len(flags), len(flags)))
            kernels.gram(self.ends, self.flags, rows[part], weights[part], places, out)
            return out

        lower = added(each(half, [slice(len(rows) // 2), slice(len(rows) // 2, None)]))
        return lower + lower.T

    def affordable(self, work: int) -> int:
        """How many rows' products cost about so many additions."""
        return max(2_000, int(2 * work / (self.ends[-1] / self.rows) ** 2))

    def tdot_rows(self, values: Array, rows: slice) -> Array:
        sums = np.zeros(self.width)
        kernels.tdot(self.ends[rows.start :], self.flags, values.astype(float, copy=False), sums)
        return sums


@dataclass(frozen=True)
class Vocabulary:
    """Flags for each column's `groups` of cells; or else for the groups of some `pairs` of
    columns. Then come the runs of 2 to `longest` letters. Group 0, missing, has no flag."""

    groups: Sequence[Array]
    letters: int
    longest: int
    pairs: Sequence[Sequence[int]] = ()

    @classmethod
    def of(cls, sample: Sample, most_kmers: int) -> "Vocabulary":
        axes = sample.binned.grid.axes
        groups = [
            a.coarse(a.size if a.categorical else NUMBER_BINS).astype(np.uint16) for a in axes
        ]
        letters = max(int(_letters(side).codes.max()) for side in sample.sides)
        longest = max(k for k in range(1, LONGEST_KMER + 1) if k == 1 or letters**k <= most_kmers)
        return cls(groups, letters, longest)

    @property
    def families(self) -> list[int]:
        """How many flags the intercept has, then each column or pair, then each length of run."""
        columns = [int(own.max()) for own in self.groups]
        columns = [(columns[a] + 1) * (columns[b] + 1) - 1 for a, b in self.pairs] or columns
        return [1, *columns, *(self.letters**k for k in range(2, self.longest + 1))]

    def bags(self, binned: Binned, letters: Letters) -> Bags:
        edges, lines = np.cumsum(self.families), binned.mapped(self.groups)
        if self.pairs:
            lines = np.array(
                [lines[a] * (self.groups[b].max() + 1) + lines[b] for a, b in self.pairs]
            )
        most = len(letters) * (1 + len(lines)) + (self.longest - 1) * letters.lengths.sum()
        ends, flags = np.empty(len(letters) + 1, np.uint64), np.empty(most + 1, np.uint32)
        kernels.fill(
            lines, edges[:-1], letters.codes,
            np.ascontiguousarray(letters.starts), np.ascontiguousarray(letters.lengths),
            self.letters, ends, flags,
        )  # fmt: skip
        return Bags(ends, flags, int(edges[-1]))

    def of_rows(self, rows: Rows) -> Bags:
        return self.bags(rows.binned, _letters(rows.values))

    def of_sample(self, sample: Sample) -> Bags:
        letters = Letters.joined(list(map(_letters, sample.sides)))
        return self.bags(sample.binned, letters[sample.folds.order])


def _letters(values: dict[str, Any]) -> Letters:
    return values[LETTERS]  # type: ignore[no-any-return]
