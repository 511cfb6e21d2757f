"""Observables: the functions g(x) whose averages are matched.

A column's name is an observable too: a number's mean, or a category's shares.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from retilt.errors import RetiltError, require_number
from retilt.tables.table import as_names

__all__ = ["Observable", "bins", "bumps", "levels", "power", "product"]


@dataclass(frozen=True)
class Observable:
    """A declaration. It takes its levels, edges or centres from the samples when it is fitted."""

    kind: str
    columns: tuple[str, ...]
    count: int | None = None
    places: tuple[tuple[float, ...], ...] | None = None
    width: float | None = None


def power(column: str, exponent: int) -> Observable:
    """The column to a whole power: with the column itself, 2 fixes its variance."""
    require_number("exponent", exponent, 1, 12, whole=True)
    return Observable("product", _columns([column] * exponent))


def product(*columns: str) -> Observable:
    """The columns multiplied. A category gives one product for each level."""
    return Observable("product", _columns(columns))


def levels(*columns: str) -> Observable:
    """The share of each value, or of each combination of the columns' values."""
    return Observable("levels", _columns(columns))


def bins(column: str, edges: int | Sequence[float] = 10) -> Observable:
    """The shares of that many quantile bins, or of the bins (a, b] between these edges."""
    if np.ndim(edges) == 0:
        require_number("edges", edges, 2, 10_000, whole=True)
        return Observable("bins", _columns([column]), count=int(edges))  # type: ignore[arg-type]
    return Observable("bins", _columns([column]), places=_places("edges", edges, 1))


def bumps(
    columns: str | Sequence[str],
    centres: int | Sequence[float] | Sequence[Sequence[float]] = 10,
    width: float | None = None,
) -> Observable:
    """Gaussians exp(-|x - centre|^2 / (2 width^2)) of one or several columns.

    A count places the centres where the rows are; `width` defaults to their typical spacing.
    """
    names = _columns(as_names(columns))
    if width is not None:
        require_number("width", width, 1e-300)
    if np.ndim(centres) == 0:
        require_number("centres", centres, 1, 2_000, whole=True)
        return Observable("bumps", names, count=int(centres), width=width)  # type: ignore[arg-type]
    return Observable("bumps", names, places=_places("centres", centres, len(names)), width=width)


def as_observables(given: object) -> list[Observable]:
    """A name is a product of one; a tuple of names in a list is their joint table."""
    return [
        item
        if isinstance(item, Observable)
        else levels(*item)
        if isinstance(item, tuple)
        else product(item)
        for item in as_names(given)
    ]


def _columns(columns: Sequence[object]) -> tuple[str, ...]:
    if not columns or not all(isinstance(name, str | Integral) for name in columns):
        raise RetiltError(f"An observable takes column names, not {list(columns)!r}.")
    return tuple(str(name) for name in columns)


def _places(argument: str, given: object, columns: int) -> tuple[tuple[float, ...], ...]:
    points = np.asarray(given, float).reshape(len(given), -1)  # type: ignore[arg-type]
    if points.shape[1] != columns or not len(points) or np.isnan(points).any():
        raise RetiltError(f"{argument}={given!r}: give a count, or {columns} number(s) for each.")
    return tuple(map(tuple, points.tolist()))
