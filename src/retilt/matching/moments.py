"""Targets as averages of a design's columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from retilt.arrays import Array, shares
from retilt.errors import InfeasibleError, RetiltError, listed, suggestion
from retilt.features import Cells, Features, Line, cross, resolve
from retilt.matching.targets import Target
from retilt.observables import Observable
from retilt.solvers.design import Blocks
from retilt.tables.columns import MISSING, UNKNOWN, find_levels
from retilt.tables.schema import Schema, Values


@dataclass(frozen=True)
class Moments:
    """The reference's design, and the average that each of its columns must reach."""

    schema: Schema
    features: Features
    design: Blocks
    target: Array

    @property
    def titles(self) -> list[str]:
        """Each column's margin or mean."""
        lines = [line.name(self.schema) for line in self.features.lines]
        return ["", *lines, *(b.title for b in self.features.cells for _ in range(b.size))]


def of_sample(
    observables: Sequence[Observable], schema: Schema, sides: Sequence[Values], weights: Array
) -> Moments:
    """The averages of the second side, which has these weights."""
    features = resolve(observables, schema, sides)
    design, data = (Blocks.of(features, [s], [len(next(iter(s.values())))]) for s in sides)
    return Moments(schema, features, design, data.tdot(shares(weights)))


def of_targets(
    targets: Sequence[Target], schema: Schema, values: Values, weights: Array, notes: list[str]
) -> Moments:
    """Missing values keep their share of `weights`, unless a target names them."""
    start = shares(weights)
    lines: list[Line] = []
    means: list[float] = []
    blocks: list[Cells] = []
    amounts: list[Array] = []
    for target in targets:
        if target.mean is None:
            block, amount = _margin(target, schema, values, start, notes)
            blocks.append(block)
            amounts.append(amount)
            continue
        text = [name for name in target.observable.columns if schema[name].levels is not None]
        if text:
            raise RetiltError(
                f"Column {text[0]!r} is a category ({listed(schema[text[0]].levels or (), 4)}), so "
                "its target is a share for each level, not one number."
            )
        line, *flags = resolve([target.observable], schema, [values]).lines
        absent = sum(start @ flag.raw(values) for flag in flags)
        if absent > 1 - 1e-12:
            raise InfeasibleError(
                f"{target.title!r} is missing throughout.", conflict=[target.title]
            )
        lines += [line, *flags]
        means.append((target.mean - line.centre) / line.scale * (1 - absent))
        means += [(absent - flag.centre) / flag.scale for flag in flags]
    features = Features(lines, blocks)
    design = Blocks.of(features, [values], [len(weights)])
    return Moments(schema, features, design, np.concatenate([[1], means, *amounts]))


def _margin(
    target: Target, schema: Schema, values: Values, start: Array, notes: list[str]
) -> tuple[Cells, Array]:
    cells = cross(target.observable, schema, [values])
    mass = np.bincount(cells.codes(values), start, cells.size)[:-1]
    owners, wanted = np.full(len(cells.names), -1), []
    names: list[str] = []
    for (level, amount), own in zip(target.amounts, _locate(target, cells)):
        name = ":".join(part or MISSING for part in level)
        if (owners[own] >= 0).any():
            raise RetiltError(f"The targets for {target.title!r} count {name!r} twice.")
        if amount > 0 and not mass[own].any():
            near = suggestion(name, set(cells.names) - {":".join(x) for x, _ in target.amounts})
            raise InfeasibleError(
                f"The target for {target.title}={name} is {amount:g}, but the sample has no such "
                f"rows.{near} Merge it with another level, as in '{name}|{cells.names[-1]}'.",
                conflict=[f"{target.title}={name}"],
            )
        owners[own] = len(names)
        names.append(name)
        wanted.append(amount / target.total)
    gaps = np.any([part == 0 for part in np.unravel_index(cells.seen, cells.radices)], axis=0)
    if (stray := (owners < 0) & ~gaps & (mass != 0)).any():
        raise RetiltError(
            f"The sample has {target.title}={listed(np.array(cells.names)[stray].tolist())}, "
            "with no target. Give one (0 drops those rows), or merge levels, as in 'a|b'."
        )
    kept = float(mass[owners < 0].sum())
    if kept:
        notes.append(
            f"{target.title!r} is missing in {kept:.1%} of the sample, which keeps that share."
        )
    owners[owners < 0] = len(names)
    merged = replace(cells, groups=owners, names=[*names, MISSING])
    return merged, np.r_[np.array(wanted) * (1 - kept), kept, 0]


def _locate(target: Target, cells: Cells) -> list[list[int]]:
    """For each target level, the sample's cells that it covers. "a|b" covers both."""
    codes = [part.tolist() for part in np.unravel_index(cells.seen, cells.radices)]
    place = {combination: index for index, combination in enumerate(zip(*codes))}
    choices = []
    for column, labels in enumerate(cells.labels):
        parts = tuple(level[column] for level, _ in target.amounts)
        pieces = tuple({piece.strip() for part in parts for piece in (part, *part.split("|"))})
        found = dict(zip(pieces, find_levels(pieces, tuple(labels[1:]))))
        for piece in pieces:
            if found[piece] == UNKNOWN and piece.casefold() in _MISSING_WORDS:
                found[piece] = 0
        choices.append(
            [
                {found[part]}
                if found[part] != UNKNOWN
                else {found[p.strip()] for p in part.split("|")}
                for part in parts
            ]
        )
    return [[place[c] for c in product(*own) if c in place] for own in zip(*choices)]


_MISSING_WORDS = ("", MISSING, "missing", "na", "nan", "<na>")
