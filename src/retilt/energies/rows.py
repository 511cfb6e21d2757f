"""Rows as energies read them. Each derived form is computed once, on first use."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from retilt.arrays import Array, generator
from retilt.energies.grid import TREE_BINS, Axis, category_axis, number_axis
from retilt.folds import Folds, assign
from retilt.losses import Loss
from retilt.runtime import each, lazy
from retilt.tables.schema import Schema, Values, take

if TYPE_CHECKING:
    from retilt.solvers.grower import Grower, Limits


class Grid:
    """The axes of all columns, with the tables that are derived from them."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        self.axes = list(axes)
        self.categorical = np.array([axis.categorical for axis in axes])

    @classmethod
    def fit(cls, schema: Schema, sides: Sequence[Values]) -> "Grid":
        def axis(name: str) -> Axis:
            parts, levels = [side[name] for side in sides], schema[name].levels
            if levels is None:
                return number_axis(name, parts)
            return category_axis(name, parts, len(levels) + 1)

        return cls(each(axis, schema, len(next(iter(sides[0].values())))))

    @lazy
    def bins(self) -> list[Array]:
        return [axis.coarse(TREE_BINS).astype(np.uint8) for axis in self.axes]

    @lazy
    def coordinates(self) -> list[Array]:
        return [axis.coordinate.astype(np.float32) for axis in self.axes]

    def cells(self, sides: Sequence[Values]) -> Array:
        """One line a column, with the sides one after the other."""
        from retilt.energies.binning import find_cells  # numba, which `match` never needs

        ends = np.cumsum([0, *(len(side[self.axes[0].name]) for side in sides)]).tolist()
        cells = np.empty((len(self.axes), ends[-1]), np.uint16)

        def fill(column: int) -> None:
            axis = self.axes[column]
            for side, start, end in zip(sides, ends, ends[1:]):
                if axis.edges is None:
                    cells[column, start:end] = side[axis.name]
                else:
                    values = np.ascontiguousarray(side[axis.name]).view()
                    values.flags.writeable = False  # one compiled form for every source
                    find_cells(values, axis.edges, cells[column, start:end])

        each(fill, range(len(self.axes)), ends[-1])
        return cells


@dataclass(frozen=True)
class Binned:
    grid: Grid
    cells: Array

    def __len__(self) -> int:
        return self.cells.shape[1]

    def mapped(self, tables: Sequence[Array], out: Array | None = None) -> Array:
        """Each column's cells, through that column's table."""
        from retilt.energies.binning import look_up

        lines = np.empty(self.cells.shape, tables[0].dtype) if out is None else out
        each(lambda j: look_up(tables[j], self.cells[j], lines[j]), range(len(tables)), len(self))
        return lines

    @lazy
    def bins(self) -> Array:
        return self.mapped(self.grid.bins)

    def grower(self, loss: Loss, limits: "Limits") -> "Grower":
        from retilt.energies.binning import transposed
        from retilt.solvers.grower import Grower

        sizes = np.array([int(bins.max()) + 1 for bins in self.grid.bins])
        return Grower(transposed(self.bins), self.bins, sizes, self.grid.categorical, loss, limits)

    @lazy
    def coordinates(self) -> Array:
        """A line for each column, and a last line of ones."""
        lines = np.empty((len(self.cells) + 1, len(self)), np.float32)
        lines[-1] = 1
        return self.mapped(self.grid.coordinates, lines)


class Rows:
    """Rows to score."""

    def __init__(self, values: Values, grid: Grid | None) -> None:
        self.values, self.grid = values, grid

    def __len__(self) -> int:
        return len(next(iter(self.values.values())))

    def take(self, rows: slice | Array) -> "Rows":
        return Rows(take(self.values, rows), self.grid)

    @lazy
    def binned(self) -> Binned:
        assert self.grid is not None
        return Binned(self.grid, self.grid.cells([self.values]))


@dataclass(frozen=True)
class Sample:
    """Training rows: the reference's, then the data's; or in the order of `folds`, if any."""

    schema: Schema
    sides: Sequence[Values]
    seed: int = 0
    clusters: Array | None = None
    shuffled: tuple[Binned, Folds] | None = None

    def shuffle(self) -> "Sample":
        from retilt.energies.binning import fingerprint

        grid = Grid.fit(self.schema, self.sides)
        cells = grid.cells(self.sides)
        folds = assign(fingerprint(cells), self.clusters, self.seed)

        def reorder(line: Array) -> None:
            line[:] = line.take(folds.order)

        each(reorder, cells, cells.shape[1])
        clusters = None if self.clusters is None else self.clusters[folds.order]
        return Sample(self.schema, self.sides, self.seed, clusters, (Binned(grid, cells), folds))

    def take(self, rows: Array) -> "Sample":
        """Some of the shuffled rows, ascending. Each keeps its fold."""
        binned = Binned(self.binned.grid, self.binned.cells.take(rows, axis=1))
        folds = Folds(self.folds.order[rows], np.searchsorted(rows, self.folds.ends))
        clusters = None if self.clusters is None else self.clusters[rows]
        return Sample(self.schema, self.sides, self.seed, clusters, (binned, folds))

    @property
    def binned(self) -> Binned:
        assert self.shuffled is not None
        return self.shuffled[0]

    @property
    def folds(self) -> Folds:
        assert self.shuffled is not None
        return self.shuffled[1]

    def arrange(self, values: Array) -> Array:
        """From the rows' own order to this sample's."""
        return values.take(self.folds.order, axis=-1) if self.shuffled else values

    def restore(self, values: Array) -> Array:
        return self.folds.restore(values) if self.shuffled else values

    @property
    def sizes(self) -> list[int]:
        return [len(next(iter(side.values()))) for side in self.sides]

    def rng(self, *purpose: int) -> np.random.Generator:
        return generator(self.seed, *purpose)
