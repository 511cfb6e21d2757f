"""From a user's rows to values, and back to rows of the same kind."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from retilt.arrays import Array
from retilt.errors import RetiltError, listed
from retilt.tables.schema import Schema, Values
from retilt.tables.table import Table, as_table


def by_position(table: Table, names: Sequence[str]) -> Table:
    """An array's columns are the data's, in its order."""
    if table.named:
        return table
    if len(table.names) != len(names):
        raise RetiltError(
            f"There are {len(table.names)} column(s) in {table.role}, but the density has "
            f"{len(names)}: {listed(names)}. Give one line a row, with those columns in that order."
        )
    return Table(table.frame.set_axis(names, axis=1), table.role)


@dataclass(frozen=True)
class Layout:
    """`examples` has, for each column in the data's order, a cell for each code or else none.

    `dimensions` is that of the data if it was an array, and None if it was a frame.
    """

    schema: Schema
    examples: dict[str, pd.Series]
    whole: frozenset[str]  # columns of whole numbers
    dimensions: int | None

    @classmethod
    def of(
        cls, schema: Schema, names: list[str], tables: Sequence[Table], dimensions: int | None
    ) -> "Layout":
        examples, whole = {}, set()
        for name in names:
            values = np.concatenate([schema[name].read(table) for table in tables])
            cells = tables[0].series(name).iloc[:0].copy()
            if schema[name].levels is not None:
                codes, first = np.unique(values, return_index=True)
                cells = pd.concat([t.series(name) for t in tables]).iloc[first].set_axis(codes)
            elif not np.nan_to_num(values % 1).any():
                whole.add(name)
            examples[name] = cells
        return cls(schema, examples, frozenset(whole), dimensions)

    def table(self, rows: Any, role: str) -> Table:
        """Of several columns, a flat array is one row."""
        if isinstance(rows, list | tuple | np.ndarray | np.generic | float | int):
            flat = np.ndim(rows) == 1 and np.size(rows) and np.isscalar(rows[0])  # type: ignore[index]
            if np.ndim(rows) == 0 or (flat and len(self.examples) > 1):
                rows = [np.atleast_1d(np.asarray(rows, object)).tolist()]
        return by_position(as_table(rows, role), list(self.examples))

    def read(self, table: Table) -> Values:
        return {name: field.read(table) for name, field in self.schema.items()}

    def frame(self, values: Values, *, rounded: bool = True) -> pd.DataFrame:
        return pd.DataFrame(
            {name: self._cells(name, values[name], rounded) for name in self.examples}
        )

    def _cells(self, name: str, values: Array, rounded: bool) -> Any:
        example = self.examples[name]
        if self.schema[name].levels is not None:
            return example.loc[values].reset_index(drop=True)
        if rounded and name in self.whole:
            values = np.round(values)
        if self.schema[name].dated:
            zone = getattr(example.dtype, "tz", None)
            dates = pd.to_datetime(values, unit="s", utc=zone is not None, errors="coerce")
            return dates if zone is None else dates.tz_convert(zone)
        if example.dtype.kind == "m":
            return pd.to_timedelta(values, unit="s")
        if rounded and name in self.whole and example.dtype.kind in "iub":
            # A draw may lie outside what the data's own narrow type holds.
            wide = {"b": "bool"}.get(example.dtype.kind, "int64")
            nullable = {"b": "boolean"}.get(example.dtype.kind, "Int64")
            return pd.Series(values).astype(nullable if np.isnan(values).any() else wide)
        return values


def shaped(frame: pd.DataFrame, dimensions: int | None) -> Any:
    """The frame, or an array of that many dimensions."""
    if dimensions is None:
        return frame
    array = frame.to_numpy(copy=True)
    return array[:, 0] if dimensions == 1 else array
