"""Targets as people give them: a dict, or a table of variable, level and target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from retilt.errors import RetiltError, listed
from retilt.observables import Observable, as_observables
from retilt.tables.columns import label
from retilt.tables.table import Table

HEADINGS = ("variable", "level", "target")
ROUNDING = 0.005  # totals this close differ by rounding alone


@dataclass(frozen=True)
class Target:
    """An observable's mean, or the amount of each of its levels. A level has a part a column."""

    observable: Observable
    mean: float | None = None
    amounts: Sequence[tuple[tuple[str, ...], float]] = ()

    @property
    def title(self) -> str:
        return ":".join(self.observable.columns)

    @property
    def total(self) -> float:
        return sum(amount for _, amount in self.amounts)


def is_targets_table(table: Table) -> bool:
    return all(table.find(heading) for heading in ("variable", "target"))


def from_mapping(given: Mapping[Any, Any], reference: Table) -> list[Target]:
    targets = []
    for key, value in given.items():
        (observable,) = as_observables([key])
        observable = replace(observable, columns=tuple(map(reference.require, observable.columns)))
        title, arity = ":".join(observable.columns), len(observable.columns)
        if isinstance(value, Mapping | pd.Series):
            amounts = [
                (_parts(level, arity, title), _number(amount, f"{title}={level}", least=0))
                for level, amount in value.items()
            ]
            kind = "bins" if observable.kind == "bins" else "levels"
            targets.append(Target(replace(observable, kind=kind), amounts=amounts))
        elif observable.kind == "product":
            targets.append(Target(observable, mean=_number(value, title)))
        else:
            raise RetiltError(f"The target for {title!r} must be a dict of each level's share.")
    if not targets:
        raise RetiltError("to= has no targets. Give a column's mean, or a dict of its shares.")
    return targets


def _parts(level: object, arity: int, title: str) -> tuple[str, ...]:
    parts = level if isinstance(level, tuple) else (level,)
    if arity > 1 and isinstance(level, str):
        parts = tuple(level.split(":"))
    if len(parts) != arity:
        raise RetiltError(
            f"The level {level!r} of {title!r} must have {arity} part(s), one a column."
        )
    return tuple(label(part) for part in parts)


def _number(value: Any, title: str, least: float = -np.inf) -> float:
    try:
        number = float(value.strip().removesuffix("%") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        number = np.nan
    if not least <= number < np.inf or number == -np.inf:
        wanted = "a finite number" + ", not negative" * (least == 0)
        raise RetiltError(f"The target for {title!r} is {value!r}; it must be {wanted}.")
    return number


def from_table(
    table: Table, reference: Table, within: Sequence[str]
) -> dict[tuple[str, ...], list[Target]]:
    """The targets of each group, or of the group () if the table does not tell groups apart."""

    def text(name: str) -> list[str]:
        column = table.category(name)
        return [("", *column.levels)[code] for code in column.values]

    keyed = [name for name in within if table.find(name)]
    if keyed and len(keyed) < len(within):
        raise RetiltError(f"The targets have {listed(keyed)}, but not all of within={within}.")
    levels = text("level") if table.find("level") else [""] * len(table)
    amounts = table.number("target").values
    cells = table.series("target").astype(str).tolist()
    groups: dict[tuple[str, ...], dict[Any, Any]] = {}
    for row, (variable, level, *group) in enumerate(
        zip(text("variable"), levels, *map(text, keyed))
    ):
        if not variable or np.isnan(amounts[row]):
            raise RetiltError(f"In {table.role}, {table.row(row)} lacks a variable or a target.")
        names = [variable] if reference.find(variable) else variable.split(":")
        columns = tuple(reference.require(name.strip()) for name in names)
        own = groups.setdefault(tuple(group), {})
        key = columns if len(columns) > 1 else columns[0]
        amount = float(amounts[row]) / (100 if "%" in cells[row] else 1)
        if key in own and not (level and isinstance(own[key], dict) and level not in own[key]):
            unused = [
                n for n in table.names if reference.find(n) and n not in map(table.find, keyed)
            ]
            hint = f" To set targets by group, pass within={unused}." if unused else ""
            raise RetiltError(
                f"In {table.role}, {table.row(row)} repeats a target for {variable!r}.{hint}"
            )
        own[key] = {**own.get(key, {}), level: amount} if level else amount
    if not groups:
        raise RetiltError(f"There are no targets in {table.role}.")
    return {group: from_mapping(own, reference) for group, own in groups.items()}


def population(targets: Sequence[Target], notes: list[str]) -> float | None:
    """The total that counts imply; None for shares and percentages. Margins must agree on it."""
    totals = {target.title: target.total for target in targets if target.mean is None}

    def whole(total: float) -> float | None:
        return next(
            (unit for unit in (1, 100) if abs(total / unit - 1) <= 4 * ROUNDING + 1e-12), None
        )

    counts = {title: total for title, total in totals.items() if whole(total) is None}
    for title, total in totals.items():
        if title not in counts and abs(total / (whole(total) or 1) - 1) > 1e-9:
            notes.append(
                f"The targets for {title!r} sum to {total:g}, and were rescaled to {whole(total)}."
            )
    if not counts:
        return None
    low, high = min(counts, key=counts.__getitem__), max(counts, key=counts.__getitem__)
    # Beside percentages, a total near 100 is a slip, not a population.
    slips = [t for t in counts if counts[t] < 2 or (counts[t] < 200 and len(counts) < len(totals))]
    if slips or counts[high] > counts[low] * (1 + ROUNDING):
        rest = next((title for title in totals if title not in slips[:1]), None)
        pair = [slips[0], rest] if slips else [low, high]
        sums = " and ".join(
            f"those for {title!r} to {totals[title]:,.10g}" for title in pair if title
        )
        raise RetiltError(
            f"The targets do not add up: {sums.replace(' to ', ' sum to ', 1)}. Each margin must "
            "sum to 1, to 100, or to the same population."
        )
    if counts[high] > counts[low] * (1 + 1e-9):
        notes.append(
            f"The margins' totals run from {counts[low]:,.10g} ({low!r}) to {counts[high]:,.10g} "
            f"({high!r}), and were rescaled to the first margin's."
        )
    return next(iter(counts.values()))
