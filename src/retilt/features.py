"""Observables made concrete: each computes its part of a design from a table's values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Any

import numpy as np

from retilt.arrays import Array, is_missing, spread_rows
from retilt.errors import RetiltError, listed
from retilt.observables import Observable
from retilt.tables.columns import MISSING
from retilt.tables.schema import Schema, Values
from retilt.tables.table import find_name

MAX_DENSE = 3_000


@dataclass(frozen=True)
class Line:
    """One dense observable, standardised, and zero where a column that it reads is missing.

    It is the product of `columns`, or their bump at `point`; only where categories have the
    codes in `where`. With `absent`, it is instead 1 where any of `columns` is missing.
    """

    columns: Sequence[str]
    where: dict[str, int]
    point: Sequence[float] | None = None
    width: float = 1.0
    absent: bool = False
    centre: float = 0.0
    scale: float = 1.0

    def raw(self, values: Values) -> Array:
        parts = [values[name] for name in self.columns]
        if self.absent:
            return np.any([is_missing(part) for part in parts], axis=0) * 1.0
        if self.point is not None:
            distance = sum((part - at) ** 2 for part, at in zip(parts, self.point))
            return np.exp(-0.5 * distance / self.width**2)
        flags = [values[name] == code for name, code in self.where.items()]
        with np.errstate(over="ignore"):
            return prod([*parts[1:], *flags], start=parts[0])

    def fill(self, values: Values, out: Array) -> None:
        np.subtract(self.raw(values), self.centre, out=out)
        out /= self.scale
        if np.isnan(out.sum()):
            out[np.isnan(out)] = 0

    def name(self, schema: Schema) -> str:
        if self.point is not None:
            return f"bump({', '.join(f'{c}={at:.4g}' for c, at in zip(self.columns, self.point))})"
        counts = {name: list(self.columns).count(name) for name in self.columns}
        factors = [name if count == 1 else f"{name}^{count}" for name, count in counts.items()]
        factors += [f"[{name}={schema[name].level(code)}]" for name, code in self.where.items()]
        return "*".join(factors) + f"={MISSING}" * self.absent


@dataclass(frozen=True)
class Cells:
    """Indicators of combinations of levels or bins. `seen` are the combinations, as numbers,
    and `groups` the indicator that each belongs to; the others get one of their own, the last."""

    columns: Sequence[str]
    edges: Sequence[Array | None]
    labels: Sequence[Sequence[str]]
    seen: Array
    groups: Array
    names: Sequence[str]

    @property
    def title(self) -> str:
        return ":".join(self.columns)

    @property
    def radices(self) -> list[int]:
        return [len(labels) for labels in self.labels]

    @property
    def size(self) -> int:
        return len(self.names) + 1

    def keys(self, values: Values) -> Array:
        keys: Any = 0
        for name, edges, radix in zip(self.columns, self.edges, self.radices):
            codes = values[name]
            if edges is not None:
                codes = np.where(np.isnan(codes), 0, 1 + np.searchsorted(edges, codes))
            keys = keys * radix + codes.astype(np.int64)
        return keys

    def codes(self, values: Values) -> Array:
        keys = self.keys(values)
        if prod(self.radices) <= 4 * len(keys):
            table = np.full(prod(self.radices), self.size - 1)
            table[self.seen] = self.groups
            return table.take(keys)
        place = np.searchsorted(self.seen, keys).clip(max=len(self.seen) - 1)
        return np.where(self.seen[place] == keys, self.groups[place], self.size - 1)


@dataclass(frozen=True)
class Features:
    """A design's columns, in order: the intercept, the lines, then each block of cells."""

    lines: Sequence[Line] = ()
    cells: Sequence[Cells] = ()

    @property
    def width(self) -> int:
        return 1 + len(self.lines) + sum(block.size for block in self.cells)

    def names(self, schema: Schema) -> list[str]:
        shares = [f"{b.title}={name}" for b in self.cells for name in (*b.names, "(other)")]
        return ["(intercept)", *(line.name(schema) for line in self.lines), *shares]

    def state(self) -> dict[str, Any]:
        return {"lines": [vars(x) for x in self.lines], "cells": [vars(x) for x in self.cells]}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Features":
        return cls([Line(**x) for x in state["lines"]], [Cells(**x) for x in state["cells"]])


def resolve(observables: Sequence[Observable], schema: Schema, sides: Sequence[Values]) -> Features:
    """Take levels from all `sides`, and centres and scales from the first."""
    lines: list[Line] = []
    cells: list[Cells] = []
    for given in dict.fromkeys(observables):
        observable = replace(
            given, columns=tuple(find_name(c, list(schema)) or c for c in given.columns)
        )
        columns, kind = observable.columns, observable.kind
        numbers = [name for name in columns if schema[name].levels is None]
        if kind in ("bins", "bumps") and len(numbers) < len(columns):
            raise RetiltError(f"{kind}({listed(columns)}) needs numbers; use levels() for text.")
        if kind in ("levels", "bins") or not numbers:
            cells.append(cross(observable, schema, sides))
            continue
        if kind == "bumps":
            lines += _bumps(observable, sides)
        else:
            categories = [name for name in dict.fromkeys(columns) if name not in numbers]
            ranges = [range(len(schema[name].levels or ()) + 1) for name in categories]
            _require_few(prod(map(len, ranges)))
            lines += [Line(numbers, dict(zip(categories, codes))) for codes in product(*ranges)]
        flag = Line(sorted(set(numbers)), {}, absent=True)
        gaps = any(np.isnan(side[name].sum()) for side in sides for name in flag.columns)
        if gaps and flag not in lines:
            lines.append(flag)
    _require_few(len(lines))
    return Features([_standardised(line, schema, sides[0]) for line in lines], cells)


def _require_few(count: int) -> None:
    if count > MAX_DENSE:
        raise RetiltError(f"That is {count:,} numeric observables; the limit is {MAX_DENSE:,}.")


def _standardised(line: Line, schema: Schema, values: Values) -> Line:
    """A rough centre and scale do: they only condition the solver."""
    raw = line.raw(values)
    some = raw[:: 1 + len(raw) // 4000]
    if not some.max() > some.min():
        some = raw[~np.isnan(raw)]
    if len(line.columns) > 1 and np.isinf(raw).any():
        raise RetiltError(f"The observable {line.name(schema)} overflows. Rescale its columns.")
    if not len(some) or some.max() == some.min():
        return replace(line, centre=float(some[:1].sum()), scale=float(abs(some[:1].sum())) or 1.0)
    unit = np.abs(some).max()
    return replace(line, centre=float(some.mean()), scale=float((some / unit).std() * unit))


def cross(observable: Observable, schema: Schema, sides: Sequence[Values]) -> Cells:
    """The combinations of the columns' levels or bins that occur."""
    edges: list[Array | None] = []
    labels: list[Sequence[str]] = []
    for name in observable.columns:
        field = schema[name]
        if field.levels is not None:
            cuts, names = None, list(field.levels)
        elif observable.kind == "bins" and not _few_values(observable, name, sides):
            cuts = _bin_edges(observable, [side[name] for side in sides])
            ends = ["-inf", *map(field.show, cuts), "inf"]
            names = [f"({low}, {high}]" for low, high in zip(ends, ends[1:])]  # noqa: RUF007
        else:
            distinct = np.unique(np.concatenate([side[name] for side in sides]))
            distinct = distinct[~np.isnan(distinct)]
            cuts, names = distinct[:-1] / 2 + distinct[1:] / 2, [field.spell(x) for x in distinct]
        edges.append(cuts)
        labels.append([MISSING, *names])
    radices = [len(names) for names in labels]
    if prod(radices) >= 2**62:
        raise RetiltError(f"The table of {listed(observable.columns)} has too many cells.")
    cells = Cells(observable.columns, edges, labels, np.empty(0), np.empty(0), ())
    keys = np.concatenate([cells.keys(side) for side in sides])
    seen = np.flatnonzero(np.bincount(keys)) if prod(radices) <= 4 * len(keys) else np.unique(keys)
    combinations = zip(*(part.tolist() for part in np.unravel_index(seen, radices)))
    names = [":".join(own[code] for own, code in zip(labels, codes)) for codes in combinations]
    return replace(cells, seen=seen, groups=np.arange(len(seen)), names=names)


def _few_values(observable: Observable, name: str, sides: Sequence[Values]) -> bool:
    """With no more values than quantile bins, each value is a bin."""
    count = observable.count or 0
    return all(
        len(np.unique(np.concatenate([s[name][:end] for s in sides]))) <= count
        for end in (500, None)
    )


def _bin_edges(observable: Observable, parts: Sequence[Array]) -> Array:
    if observable.places is not None:
        edges = np.unique(observable.places)
        return edges[np.isfinite(edges)]
    pooled = np.concatenate([part[spread_rows(len(part), 100_000)] for part in parts])
    pooled = pooled[~np.isnan(pooled)]
    steps = np.linspace(0, 1, (observable.count or 0) + 1)[1:-1]
    return np.unique(np.quantile(pooled, steps, method="lower")) if len(pooled) else np.empty(0)


def _bumps(observable: Observable, sides: Sequence[Values]) -> list[Line]:
    points = np.vstack([np.column_stack([side[n] for n in observable.columns]) for side in sides])
    points = points[~np.isnan(points).any(axis=1)]
    if not len(points):
        raise RetiltError(f"bumps({listed(observable.columns)}): every row has a missing value.")
    count = observable.count or 0
    if observable.places is not None:
        centres = np.array(observable.places)
    elif points.shape[1] == 1:
        low, high = np.quantile(points, [0.005, 0.995])
        centres = np.unique(np.linspace(low, high, count))[:, None]
    else:
        centres = np.unique(points[spread_rows(len(points), count)], axis=0)
    width = observable.width
    if width is None and len(centres) > 1:
        gaps = [np.sort(np.linalg.norm(centres - centre, axis=1))[1] for centre in centres]
        width = float(np.median(gaps))
    width = width or float(points.std(axis=0).mean()) or 1.0
    return [Line(observable.columns, {}, centre, width) for centre in centres.tolist()]
