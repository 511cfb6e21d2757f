"""A row as a bag of flags, and rows of them as a design."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from retilt.arrays import Array
from retilt.energies.rows import Binned, Rows, Sample
from retilt.energies.sparse import kernels
from retilt.solvers.design import Design
from retilt.tables.sequences import LETTERS, Letters

NUMBER_BINS = 48
MOST_KMERS = 10_000
LONGEST_KMER = 6


class Bags(Design):
    """Flag 0 is in every row. A flag counts as often as it occurs."""

    def __init__(self, ends: Array, flags: Array, width: int) -> None:
        self.ends, self.flags, self.width, self.rows = ends, flags, width, len(ends) - 1

    def dot_rows(self, expanded: Array, rows: slice) -> Array:
        scores = np.empty(rows.stop - rows.start)
        kernels.dot(self.ends[rows.start :], self.flags, expanded, scores)
        return scores

    def tdot_rows(self, values: Array, rows: slice) -> Array:
        sums = np.zeros(self.width)
        kernels.tdot(self.ends[rows.start :], self.flags, values.astype(float, copy=False), sums)
        return sums


@dataclass(frozen=True)
class Vocabulary:
    """`tables` give each column's cells their flags; then come runs of 2 to `longest` letters."""

    tables: Sequence[Array]
    letters: int
    longest: int

    @classmethod
    def of(cls, sample: Sample, most_kmers: int = MOST_KMERS) -> "Vocabulary":
        tables, used = [], 0
        for axis in sample.binned.grid.axes:
            groups = axis.coarse(axis.size if axis.categorical else NUMBER_BINS)
            tables.append(np.where(groups > 0, used + groups, 0).astype(np.uint32))
            used += int(groups.max())
        letters = max(int(_letters(side).codes.max()) for side in sample.sides)
        longest = max(k for k in range(1, LONGEST_KMER + 1) if k == 1 or letters**k <= most_kmers)
        return cls(tables, letters, longest)

    @property
    def families(self) -> list[int]:
        """How many flags the intercept has, then each column, then each length of run."""
        columns = [len(np.unique(table)) - 1 for table in self.tables]
        return [1, *columns, *(self.letters**k for k in range(2, self.longest + 1))]

    def bags(self, binned: Binned, letters: Letters) -> Bags:
        edges = np.cumsum(self.families)
        firsts = np.cumsum([0, *map(len, self.tables)])[:-1]
        most = len(letters) * (1 + len(firsts)) + (self.longest - 1) * letters.lengths.sum()
        ends, flags = np.empty(len(letters) + 1, np.int64), np.empty(most + 1, np.uint32)
        kernels.fill(
            binned.cells, np.concatenate(self.tables), firsts, letters.codes,
            np.ascontiguousarray(letters.starts), np.ascontiguousarray(letters.lengths),
            self.letters, edges[len(firsts) : -1], ends, flags,
        )  # fmt: skip
        return Bags(ends, flags, int(edges[-1]))

    def of_rows(self, rows: Rows) -> Bags:
        return self.bags(rows.binned, _letters(rows.values))

    def of_sample(self, sample: Sample) -> Bags:
        letters = Letters.joined(list(map(_letters, sample.sides)))
        return self.bags(sample.binned, letters[sample.folds.order])


def _letters(values: dict[str, Any]) -> Letters:
    return values[LETTERS]  # type: ignore[no-any-return]
