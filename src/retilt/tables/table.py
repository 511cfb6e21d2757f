"""Any frame or array as named columns, typed when first asked for."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from retilt.arrays import Array
from retilt.errors import RetiltError, listed, suggestion
from retilt.tables.columns import Category, Column, Number, from_cells, from_series
from retilt.tables.text import fold, plain_numbers, strays

_TEXT = pd.ArrowDtype(pa.string())


def find_name(name: object, names: list[str]) -> str | None:
    """That name, or else the only one that differs in case or spacing. An array's 0 is "x0"."""
    if str(name) in names:
        return str(name)
    wanted = fold(str(name)), f"x{name}" if str(name).isdigit() else None
    near = [own for own in names if fold(own) in wanted]
    return near[0] if len(near) == 1 else None


class Table:
    """`role` is how messages speak of it: "the reference", "the data", or a file's name."""

    first_row = 0  # of a piece of a longer table
    remarks: Sequence[str] = ()  # on rows that cannot be read as they are

    def __init__(self, frame: pd.DataFrame, role: str, *, named: bool = True) -> None:
        self.frame = frame
        self.role = role
        self.named = named
        self.names = [str(name) for name in frame.columns.tolist()]
        self._labels = dict(zip(self.names, frame.columns.tolist()))
        self._typed: dict[str, Column] = {}
        self._categories: dict[str, Category] = {}
        if len(self._labels) < len(self.names):
            twice = [name for name, count in Counter(self.names).items() if count > 1]
            raise RetiltError(f"In {role}, several columns are named {listed(twice)}. Rename them.")

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def carried(self) -> dict[str, Any]:
        """What the rows hold besides their columns."""
        return {}

    def find(self, name: object) -> str | None:
        return str(name) if str(name) in self._labels else find_name(name, self.names)

    def require(self, name: object) -> str:
        found = self.find(name)
        if found is None:
            hint = suggestion(str(name), self.names) or f" It has {listed(self.names, 12)}."
            raise RetiltError(f"There is no column {name!r} in {self.role}.{hint}")
        return found

    def where(self, name: str) -> str:
        return f"Column {name!r} of {self.role}"

    def row(self, position: int) -> str:
        return f"row {self.first_row + position} (counting from 0)"

    def series(self, name: object) -> pd.Series:
        return self.frame[self._labels[self.require(name)]]

    def column(self, name: object) -> Column:
        own = self.require(name)
        if own not in self._typed:
            self._typed[own] = self._finite(self._type(own), self.where(own))
        return self._typed[own]

    def _type(self, name: str) -> Column:
        return from_series(self.series(name), self.where(name))

    def _finite(self, column: Column, where: str) -> Column:
        if isinstance(column, Number) and (bad := np.isinf(column.values)).any():
            raise RetiltError(
                f"{where} has an infinite value, first in {self.row(int(bad.argmax()))}. "
                "Make it finite or missing."
            )
        return column

    def category(self, name: object) -> Category:
        own = self.require(name)
        if own not in self._categories:
            self._categories[own] = self._categorise(own)
        return self._categories[own]

    def _categorise(self, name: str) -> Category:
        series = self.series(name)
        if series.dtype.kind in "iu":  # long codes do not survive float64
            return Category.of(series)
        return self.column(name).as_category()

    def number(self, name: object) -> Number:
        column, where = self.column(name), self.where(self.require(name))
        if isinstance(column, Number):
            return column
        number = column.as_number(where)
        if number is None:
            odd = strays(pa.array(["", *column.levels]))
            words = [level for level, stray in zip(column.levels, odd[1:]) if stray]
            first = f", first in {self.row(int(odd[column.values].argmax()))}" * bool(words)
            raise RetiltError(
                f"{where} must hold numbers, but has {listed(words or column.levels, 4)}{first}."
            )
        self._finite(number, where)
        return number

    def aligned(self, given: Any, argument: str) -> "tuple[Table, str]":
        """Where to find an argument that is a column's name, or one value for each row."""
        if np.ndim(given) == 0:
            return self, self.require(given)
        if np.ndim(given) != 1 or len(given) != len(self):
            raise RetiltError(
                f"{argument}= has shape {np.shape(given)}, but {self.role} has {len(self):,} rows. "
                "Give a column's name, or one value a row."
            )
        index = self.frame.index
        if isinstance(given, pd.Series) and _reordered(given.index, index):
            raise RetiltError(
                f"{argument}= has the index of {self.role} in another order. Reindex it, or pass "
                "its .to_numpy() to go by position."
            )
        values = given if isinstance(given, pd.Series) else np.asarray(given)
        return Table(pd.DataFrame({argument: values}, copy=False), self.role), argument

    def weights(self, given: Any, argument: str, *, whole: bool = True) -> Array:
        """Only a `whole` sample's weights must sum to more than zero."""
        if given is None:
            return np.ones(len(self))
        table, name = self.aligned(given, argument)
        values = table.number(name).values
        if (bad := np.isnan(values)).any():
            raise RetiltError(
                f"{table.where(name)} has a missing weight (NaN), first in "
                f"{table.row(int(bad.argmax()))}. Give every row a weight; 0 leaves it out."
            )
        if whole and not values.sum() > 1e-12 * np.abs(values).sum():
            first = table.row(int((values <= 0).argmax()))
            raise RetiltError(
                f"{table.where(name)}: the weights sum to {values.sum():g}, and must sum to more "
                f"than zero. The first that is not positive is in {first}."
            )
        return values.copy()


def _reordered(index: pd.Index, other: pd.Index) -> bool:
    return not index.equals(other) and bool(index.isin(other).all())


class TextTable(Table):
    """A file's cells, whose text stays text until a column is asked for."""

    def __init__(self, cells: pa.Table, role: str, mark: str | None) -> None:
        super().__init__(cells.to_pandas(types_mapper={pa.string(): _TEXT}.get), role)
        self.cells = cells
        self.mark = mark

    def row(self, position: int) -> str:
        return f"row {self.first_row + position + 1} below the header"

    def _type(self, name: str) -> Column:
        if self.cells[name].type != pa.string():
            return super()._type(name)
        return from_cells(self.cells[name].combine_chunks(), self.where(name), self.mark)

    def _categorise(self, name: str) -> Category:
        if self.cells[name].type != pa.string():
            return super()._categorise(name)
        return Category.of(self.series(name))

    def typed_cells(self) -> pa.Table:
        """For a format that has types: numbers where the text is nothing more."""

        def typed(name: str) -> pa.Array:
            cells = self.cells[name].combine_chunks()
            if cells.type != pa.string():
                return cells
            numbers = plain_numbers(cells, self.where(name), self.mark)
            return cells if numbers is None else numbers

        return pa.table({name: typed(name) for name in self.names})


def as_table(source: Any, role: str) -> Table:
    """From a pandas, Polars or Arrow frame, a dict of columns, or an array."""
    if isinstance(source, Table):
        return source
    if isinstance(source, pd.DataFrame):
        return Table(source.copy(deep=False), role)
    if isinstance(source, str | os.PathLike):
        raise RetiltError(f"For {role}, give a table, not the path {source!r}.")
    if isinstance(source, pd.Series) and source.name is not None:
        return Table(source.to_frame(), role)
    try:
        if isinstance(source, Mapping):
            one_row = all(np.ndim(value) == 0 for value in source.values())
            return Table(pd.DataFrame([source] if one_row else dict(source)), role)
        if hasattr(source, "__arrow_c_stream__") and hasattr(source, "schema"):
            return Table(_from_arrow(pa.table(source)), role)
        array = np.ma.filled(source.astype(float), np.nan) if np.ma.isMA(source) else source
        frame = pd.DataFrame(array if isinstance(array, list) else np.asarray(array), copy=False)
    except (ValueError, TypeError) as error:
        raise RetiltError(
            f"Cannot read {role} ({type(source).__name__}) as a table: {error}. Give a pandas, "
            "Polars or Arrow frame, a dict of columns, or an array with one row a line."
        ) from error
    if not isinstance(frame.columns, pd.RangeIndex):
        return Table(frame, role)
    return Table(frame.set_axis([f"x{j}" for j in frame.columns], axis=1), role, named=False)


def _from_arrow(table: pa.Table) -> pd.DataFrame:
    """Without the index that pandas may have stored, which is no column."""
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    hidden = [name for name in index if str(name).startswith("__index_level_")]
    table = table.drop_columns([name for name in hidden if name in table.column_names])
    return table.to_pandas(split_blocks=True, ignore_metadata=True)


def as_names(given: Any) -> list[Any]:
    """None, one name or several, as a list."""
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
