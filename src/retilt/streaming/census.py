"""The first pass: count the rows, and find what is rare, so that a subsample can hold it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd

from retilt.arrays import Array
from retilt.errors import RetiltError
from retilt.streaming.parts import Piece
from retilt.streaming.passes import Stream
from retilt.study.reading import FEW_GROUPS
from retilt.tables.columns import Category
from retilt.tables.schema import MAX_LEVELS
from retilt.tables.table import Table
from retilt.weighting import Tally

TAIL_ROWS = 32
Key = tuple[tuple[str, tuple[float, ...]], ...]  # columns, each with the edges of its bins
Label = tuple[str, ...]


@dataclass(frozen=True)
class Plan:
    """Every cell of each of `keys` must be drawn, and both tails of each of `columns`."""

    columns: Sequence[str]
    keys: Sequence[Key]
    coded: frozenset[str]
    within: Sequence[str]
    weights: str | None

    def start(self, table: Table) -> Array:
        return table.weights(self.weights, "weights", whole=False)

    def cells(self, table: Table, key: Key) -> tuple[Array, list[Label]]:
        """Each row's cell, and the cells' labels. A plain number is missing, or is not."""
        codes = np.zeros(len(table), np.int64)
        labels: list[Label] = [()]
        for name, edges in key:
            few = name in self.within and table.series(name).nunique() <= FEW_GROUPS
            column = table.category(name) if few or name in self.coded else table.column(name)
            if isinstance(column, Category):
                own, names = column.values, ["", *column.levels]
            elif not edges and not np.isnan(column.values.sum()):
                labels = [(*label, "#0") for label in labels]
                continue
            else:
                places = 1 + np.searchsorted(edges, column.values)
                own = np.where(np.isnan(column.values), 0, places)
                names = ["", *(f"#{place}" for place in range(len(edges) + 1))]
            codes, seen = pd.factorize(codes * len(names) + own)
            labels = [(*labels[k // len(names)], names[k % len(names)]) for k in seen.tolist()]
        return codes, labels


@dataclass
class Census:
    """`tails` has, for a column and a sign, the largest signed values and their counts."""

    tally: Tally = field(default_factory=Tally)
    part_rows: Counter[int] = field(default_factory=Counter)
    counts: dict[Key, Counter[Label]] = field(default_factory=dict)
    tails: dict[tuple[str, int], Counter[float]] = field(default_factory=dict)
    text: set[str] = field(default_factory=set)
    crowded: set[Key] = field(default_factory=set)  # keys with too many cells to count

    @classmethod
    def take(cls, stream: Stream, plan: Plan) -> "tuple[Plan, Census]":
        """A column that is text in some pieces and numbers in others is counted again, as text."""
        census = cls()
        for other in stream.map(partial(_count, plan), "counting"):
            census.tally += other.tally
            census.part_rows += other.part_rows
            census.text |= other.text
            census.crowded |= other.crowded
            for key, counts in other.counts.items():
                census.counts.setdefault(key, Counter()).update(counts)
                if key in census.crowded or len(census.counts[key]) > 4 * MAX_LEVELS:
                    census.crowded.add(key)
                    del census.counts[key]
            for end, tail in other.tails.items():
                census.tails[end] = _outermost(census.tails.get(end, Counter()) + tail)
        if not census.tally.rows:
            raise RetiltError(f"There are no rows in {stream.role}.")
        if mixed := census.text & {name for name, _ in census.tails}:
            return cls.take(stream, replace(plan, coded=plan.coded | mixed))
        return plan, census


def _count(plan: Plan, piece: Piece) -> Census:
    table, start = piece.table, plan.start(piece.table)
    census = Census(Tally.of(start, start), Counter({piece.part: len(table)}))
    for key in plan.keys:
        codes, labels = plan.cells(table, key)
        if len(labels) > max(0.9 * len(table), 2000):  # an ID
            census.crowded.add(key)
        census.counts[key] = Counter(dict(zip(labels, np.bincount(codes).tolist())))
    for name in plan.columns:
        column = None if name in plan.coded else table.column(name)
        if isinstance(column, Category):
            census.text.add(name)
        elif column is not None and len(values := column.values[~np.isnan(column.values)]):
            ranked = np.sort(values)
            for sign, ends in ((-1, -ranked), (1, ranked[::-1])):
                tail = ends[ends >= ends[:TAIL_ROWS][-1]]
                distinct, counts = np.unique(tail, return_counts=True)
                census.tails[name, sign] = Counter(dict(zip(distinct.tolist(), counts.tolist())))
    return census


def _outermost(tail: Counter[float]) -> Counter[float]:
    values = sorted(tail, reverse=True)
    kept = 1 + np.searchsorted(np.cumsum([tail[value] for value in values]), TAIL_ROWS)
    return Counter({value: tail[value] for value in values[:kept]})
