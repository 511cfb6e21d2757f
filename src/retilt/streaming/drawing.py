"""A random subsample of everything, which also holds each rare level and each column's tails.

A row's weight is divided by its chance of being drawn, so the subsample represents the whole.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from retilt.arrays import Array, generator
from retilt.errors import RetiltError
from retilt.streaming.census import Census, Key, Label, Plan
from retilt.streaming.parts import Piece, joined, rows_of
from retilt.streaming.passes import Stream
from retilt.streaming.sources import Source
from retilt.tables.columns import Category, Column, Number
from retilt.tables.table import Table

QUOTA = 30  # rows expected of a rare cell; the chance of none is exp(-30)


@dataclass(frozen=True)
class Places:
    """Some rows' numbers, ascending; `starts` has that of each part's first row."""

    starts: dict[int, int]
    rows: Array

    def within(self, piece: Piece) -> tuple[slice, Array]:
        """Which of them lie in a piece, and where."""
        first = self.starts[piece.part] + piece.offset
        span = slice(*np.searchsorted(self.rows, [first, first + len(piece.table)]))
        return span, self.rows[span] - first


@dataclass(frozen=True)
class _Chances:
    plan: Plan
    rate: float
    rare: dict[Key, dict[Label, float]]
    tails: dict[tuple[str, int], tuple[Array, Array]]
    seeds: tuple[int, ...]

    @classmethod
    def of(cls, census: Census, plan: Plan, rate: float, seeds: tuple[int, ...]) -> "_Chances":
        rare = {
            key: {label: QUOTA / rows for label, rows in counts.items() if rate * rows < QUOTA}
            for key, counts in census.counts.items()
        }
        tails = {}
        for end, tail in census.tails.items():
            values = sorted(tail, reverse=True)
            beyond = np.cumsum([tail[value] for value in values])
            tails[end] = np.array(values[::-1]), np.r_[0, QUOTA / beyond[::-1]]
        return cls(plan, rate, {key: own for key, own in rare.items() if own}, tails, seeds)

    def draw(self, names: Sequence[str], piece: Piece) -> tuple[int, Array, Array, Any]:
        table = piece.table
        chances = np.full(len(table), self.rate)
        for key, rare in self.rare.items() if self.rate < 1 else ():
            codes, labels = self.plan.cells(table, key)
            np.maximum(chances, np.array([rare.get(x, 0) for x in labels])[codes], out=chances)
        for (name, sign), (values, own) in self.tails.items() if self.rate < 1 else ():
            if isinstance(column := table.column(name), Number):
                rows = np.flatnonzero(sign * column.values >= values[0])
                steps = np.searchsorted(values, sign * column.values[rows], "right")
                chances[rows] = np.maximum(chances[rows], own[steps])
        drawn = generator(*self.seeds, piece.part, piece.offset).random(len(table))
        rows = np.flatnonzero(drawn < chances)
        chances = np.minimum(chances[rows], 1)
        return piece.part, piece.offset + rows, chances, rows_of(table, rows, names)


@dataclass(frozen=True)
class Draw:
    source: Source
    plan: Plan
    census: Census
    places: Places
    chances: Array
    table: Table

    @classmethod
    def take(
        cls,
        source: Source,
        plan: Plan,
        census: Census,
        columns: Sequence[str],
        most: float,
        seeds: tuple[int, ...],
    ) -> "Draw":
        """About `most` rows of these columns."""
        total = census.tally.rows
        chances = _Chances.of(census, plan, min(1.0, most / total), seeds)
        forced = sum(
            min(QUOTA, census.counts[key][label]) - chances.rate * census.counts[key][label]
            for key, rare in chances.rare.items()
            for label in rare
        )
        if forced > max(most / 2, 50_000):
            raise RetiltError(
                f"In {source.role}, rare levels alone take {forced:,.0f} rows to represent, too "
                "many for the memory. Allow more memory=, or merge levels."
            )
        if chances.rate < 1:
            chances = replace(chances, rate=max(most / 2, most - forced) / total)
        sizes = sorted(census.part_rows.items())
        starts = dict(zip(dict(sizes), np.cumsum([0, *(rows for _, rows in sizes)]).tolist()))
        names = source.known(columns)
        parts, rows, own, cells = zip(
            *source.stream(names).map(partial(chances.draw, names), "drawing a subsample")
        )
        places = Places(starts, np.concatenate([starts[p] + r for p, r in zip(parts, rows)]))
        table = _Drawn(source, places, joined(cells, source.head, source.role))
        return cls(source, plan, census, places, np.concatenate(own), table)

    @property
    def complete(self) -> bool:
        return len(self.chances) == self.census.tally.rows

    def stream(self, columns: Sequence[object]) -> Stream:
        return self.source.stream([*columns, self.plan.weights])

    def standing(self, weights: Any, argument: str, total: float) -> Any:
        """These weights, with each row standing for those like it that were not drawn."""
        if self.complete:
            return weights
        if np.ndim(weights):
            raise RetiltError(f"{argument}= must name a column, where rows are read in pieces.")
        scaled = self.table.weights(weights, argument) / self.chances
        if not min(total, scaled.sum()) > 0:
            raise RetiltError(f"The weights of {self.source.role} must sum to more than zero.")
        return scaled * (total / scaled.sum())


class _Drawn(Table):
    """It has all of the source's columns: one that was not drawn is fetched on first use."""

    def __init__(self, source: Source, places: Places, first: Table) -> None:
        blank = pd.DataFrame(index=pd.RangeIndex(len(first)))
        super().__init__(blank, source.role, named=source.head.named)
        self.names, self._labels = source.head.names, dict.fromkeys(source.head.names)
        self.source, self.places, self.held = source, places, dict.fromkeys(first.names, first)

    def _holder(self, given: object) -> Table:
        name = self.require(given)
        if name not in self.held:
            fetch = partial(_fetch, self.places, [name])
            cells = list(self.source.stream([name]).map(fetch, f"reading {name!r}"))
            self.held[name] = joined(cells, self.source.head, self.role)
        return self.held[name]

    def row(self, position: int) -> str:
        return f"row {self.places.rows[position]} (counting from 0)"

    def series(self, name: object) -> pd.Series:
        return self._holder(name).series(name)

    def column(self, name: object) -> Column:
        return self._holder(name).column(name)

    def category(self, name: object) -> Category:
        return self._holder(name).category(name)


def _fetch(places: Places, names: Sequence[str], piece: Piece) -> Any:
    return rows_of(piece.table, places.within(piece)[1], names)
