"""One reading of the columns that several tables share."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from retilt.arrays import Array
from retilt.errors import RetiltError, listed
from retilt.tables.columns import MISSING, Category, Number, label, loose
from retilt.tables.table import Table

MAX_COLUMNS = 2_000
MAX_LEVELS = 60_000

Values = dict[str, Array]


@dataclass(frozen=True)
class Field:
    """How a column is read: as a category with these `levels`, or else as a number."""

    name: str
    levels: tuple[str, ...] | None = None
    dated: bool = False

    def read(self, table: Table) -> Array:
        if self.levels is not None:
            return table.category(self.name).recode(self.levels)
        column = table.number(self.name)
        if column.dated != self.dated and not np.isnan(column.values).all():
            has, needs = ("dates", "numbers") if column.dated else ("numbers", "dates")
            raise RetiltError(f"{table.where(self.name)} holds {has}, where {needs} are expected.")
        return column.values

    def level(self, code: int) -> str:
        assert self.levels is not None
        return self.levels[code - 1] if code else MISSING

    def spell(self, value: float) -> str:
        """A number as a level."""
        return self.show(value) if self.dated else label(value)

    def show(self, value: float) -> str:
        """A number as a person would write it."""
        if self.dated:
            return str(pd.Timestamp(round(value), unit="s")).removesuffix(" 00:00:00")
        digits = 4 if abs(value) < 1000 else 10
        return (
            label(value) if abs(value) < 1e15 and value == round(value) else f"{value:.{digits}g}"
        )


Schema = dict[str, Field]


def take(values: Values, rows: slice | Array) -> Values:
    return {name: column[rows] for name, column in values.items()}


def agree(name: str, tables: Sequence[Table], categorical: Collection[str] = ()) -> Field:
    """The reading of a column that suits every table."""
    if name not in categorical:
        columns = [table.column(name) for table in tables]
        numbers = [c for c in columns if isinstance(c, Number)]
        if len(numbers) < len(columns) or any(c.dated for c in numbers):
            numbers = [c for c in numbers if not np.isnan(c.values).all()]
        declared = any(isinstance(t.series(name).dtype, pd.CategoricalDtype) for t in tables)
        if numbers and not (declared and _few_values(numbers[0])):
            _refuse_mixed(name, tables, numbers[0])
            return Field(name, dated=numbers[0].dated)
        if all(isinstance(column, Number) for column in columns):
            return Field(name)
    return Field(name, _shared_levels(name, tables))


def _few_values(column: Number) -> bool:
    return not column.dated and len(pd.unique(column.values[:5000])) <= 1000


def _refuse_mixed(name: str, tables: Sequence[Table], number: Number) -> None:
    numeric = next(table for table in tables if table.column(name) is number)
    for table in tables:
        column = table.column(name)
        if isinstance(column, Category) and column.as_number(table.where(name)) is None:
            words = sorted(column.levels, key=lambda level: level[0].isdigit() or level[0] == "-")
            examples = pd.unique(number.values[~np.isnan(number.values)])[:3].tolist()
            raise RetiltError(
                f"Column {name!r} holds numbers in {numeric.role} ({listed(examples)}) and text "
                f"in {table.role} ({listed(words[:3])}). Make them the same kind, or name the "
                "column in categorical= (--categorical)."
            )


def _shared_levels(name: str, tables: Sequence[Table]) -> tuple[str, ...]:
    """All levels; spellings of one level are merged where no table tells them apart."""
    sides = [table.category(name).levels for table in tables]
    if max(map(len, sides)) > MAX_LEVELS or len(set().union(*sides)) > MAX_LEVELS:
        raise RetiltError(
            f"Column {name!r} has over {MAX_LEVELS:,} levels, the limit. Merge rare levels, or "
            "leave the column out with on= (--on)."
        )
    if all(side == sides[0] for side in sides):
        return sides[0]
    spellings: dict[str, list[list[str]]] = defaultdict(lambda: [[] for _ in sides])
    for index, side in enumerate(sides):
        for level in side:
            spellings[loose(level)][index].append(level)
    levels = []
    for found in spellings.values():
        present = [spelled for spelled in found if spelled]
        if max(map(len, present)) > 1 and any(spelled != present[0] for spelled in present):
            both = " and ".join(f"{listed(s)} in {t.role}" for s, t in zip(found, tables) if s)
            raise RetiltError(
                f"Column {name!r} has levels that differ only in case or spacing: {both}. "
                "Spell each level one way."
            )
        levels += present[0]
    return tuple(sorted(levels))
