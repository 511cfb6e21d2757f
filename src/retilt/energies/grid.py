"""Each column cut into fine cells. Flexible energies see only these, so scale stops mattering."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist
from typing import Any

import numpy as np

from retilt.arrays import Array, spread_rows
from retilt.energies.rounding import rounded_alike

CELLS = 1023  # of a number, besides cell 0 for missing
TREE_BINS = 256
SAMPLE_ROWS = 65_536
NEARLY_NORMAL = 0.95


@dataclass(frozen=True)
class Axis:
    """One column's cells; every array but `edges` has one entry a cell.

    `coordinate` is the value on a scale where it is roughly standard normal. `position` runs
    from 0 to 1, halfway between the quantile and the normal score, so the tails get cells too.
    """

    name: str
    edges: Array | None  # None for a category, whose cells are its codes
    share: Array
    value: Array
    coordinate: Array
    position: Array

    @property
    def size(self) -> int:
        return len(self.share)

    @property
    def categorical(self) -> bool:
        return self.edges is None

    def coarse(self, count: int, *, by_quantile: bool = False) -> Array:
        """Merge cells into at most `count` groups; missing stays alone, as group 0."""
        if self.size <= count:
            return np.arange(self.size)
        if self.categorical:
            rank = np.argsort(np.argsort(-self.share[1:], kind="stable"))
            return np.r_[0, 1 + np.minimum(rank, count - 2)]
        share = self.share[1:] / self.share[1:].sum()
        place = np.cumsum(share) - share / 2 if by_quantile else self.position[1:]
        group = np.minimum(place * (count - 1), count - 2).astype(np.int64)
        return np.r_[0, 1, 1 + np.cumsum(group[1:] != group[:-1])]

    def state(self) -> dict[str, Any]:
        return dict(vars(self))


def number_axis(name: str, sides: Sequence[Array]) -> Axis:
    parts = [values[spread_rows(len(values), SAMPLE_ROWS // len(sides))] for values in sides]
    distinct, counts, missing = _distinct(np.concatenate(rounded_alike(parts)))
    if len(distinct) < TREE_BINS and sum(map(len, sides)) > sum(map(len, parts)):
        distinct, counts, missing = _distinct(
            np.concatenate(rounded_alike(sides))
        )  # rare values count too
    # A spike, such as many zeros, is one value, and must not use up the cells.
    mass = np.minimum(counts, max(1.0, counts.sum() / 20)).astype(float)
    quantile = (np.cumsum(mass) - mass / 2) / mass.sum()
    score = np.interp(quantile, *_normal_table())
    position = quantile / 2 + (score - score[0]) / (2 * max(score[-1] - score[0], 1e-9))
    cell = np.arange(len(distinct)) if len(distinct) <= CELLS else (position * CELLS).astype(int)
    starts = np.flatnonzero(np.r_[True, np.diff(np.minimum(cell, CELLS - 1)) > 0])
    edges = np.full(1 << max(1, (len(starts) - 1).bit_length()), np.inf)
    below, above = distinct[starts[1:] - 1], distinct[starts[1:]]
    middle = below / 2 + above / 2
    edges[: len(starts) - 1] = np.where(middle < above, middle, below)
    weight = np.add.reduceat(mass, starts)
    value, score, position = (
        np.add.reduceat(per_value * (mass / mass.sum()), starts) * (mass.sum() / weight)
        for per_value in (distinct, score, position)
    )
    share = np.r_[missing, np.add.reduceat(counts, starts)] / (missing + counts.sum())
    coordinate = _coordinate(value, score, weight / weight.sum())
    # Rounded, so that a change of units leaves it the same to the last bit.
    coordinate = np.round((coordinate - np.average(coordinate, weights=share[1:])) * 128) / 128
    return Axis(name, edges, share, *(np.r_[0, line] for line in (value, coordinate, position)))


def category_axis(name: str, sides: Sequence[Array], size: int) -> Axis:
    counts = np.sum([np.bincount(codes, minlength=size) for codes in sides], axis=0)
    nothing = np.zeros(size)
    return Axis(name, None, counts / counts.sum(), nothing, nothing, nothing)


def _distinct(values: Array) -> tuple[Array, Array, int]:
    present = values[~np.isnan(values)]
    distinct, counts = np.unique(present if len(present) else np.zeros(1), return_counts=True)
    return distinct, counts, len(values) - len(present)


@cache
def _normal_table() -> tuple[Array, Array]:
    scores = np.linspace(-5, 5, 1001)
    return np.array([NormalDist().cdf(score) for score in scores]), scores


def standardised(values: Array, weights: Array) -> Array:
    centred = values - weights @ values
    centred /= np.abs(centred).max() or 1.0
    return centred / (np.sqrt(weights @ centred**2) or 1.0)


def _coordinate(value: Array, score: Array, weights: Array) -> Array:
    """The value or its log, which keep the columns' geometry, if either will do; else the score."""
    score = standardised(score, weights)
    for scale in (value, *([np.log(value)] if value[0] > 0 else [])):
        candidate = standardised(scale, weights)
        if weights @ (candidate * score) > NEARLY_NORMAL:
            return candidate.clip(-6, 6)
    return score
