"""Parameters and outputs as users give them: arrays by position, tables by name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from retilt.arrays import Array
from retilt.errors import RetiltError
from retilt.tables.table import as_table


@dataclass(frozen=True)
class Columns:
    """`shape` is one row's, as it was given; rows are flattened."""

    names: list[str]
    named: bool
    shape: list[int]

    @classmethod
    def of(cls, given: Any, argument: str, letter: str) -> tuple["Columns", Array]:
        """The columns of many rows, and their values."""
        if _has_names(given):
            names = as_table(given, argument).names
            columns = cls(names, True, [len(names)])
            return columns, columns.read(given, argument)
        values = np.atleast_1d(_numbers(given, argument))
        width = int(np.prod(values.shape[1:]))
        columns = cls([f"{letter}{j}" for j in range(width)], False, list(values.shape[1:]))
        return columns, values.reshape(len(values), width)

    def read(self, given: Any, argument: str) -> Array:
        """One row or several, as a matrix."""
        width = len(self.names)
        if isinstance(given, pd.Series) and self.named and given.index.inferred_type == "string":
            given = given.to_dict()
        if _has_names(given):
            table = as_table(given, argument)
            names = self.names if self.named else table.names
            columns = [_numbers(table.series(name), table.where(name)) for name in names]
            given = np.array(columns).reshape(len(names), len(table)).T
        values = _numbers(given, argument)
        shapes = [(width,), tuple(self.shape)]
        if values.shape in shapes or values.shape[1:] in shapes or (width == 1 >= values.ndim):
            return values.reshape(-1, width)
        raise RetiltError(
            f"{argument} has shape {values.shape}, but the fit's rows had {width} number(s). Give "
            "one such row, or several, one a line."
        )

    def read_finite(self, given: Any, argument: str) -> Array:
        return self.require_finite(self.read(given, argument), argument)

    def require_finite(self, values: Array, argument: str) -> Array:
        if not np.isfinite(values).all():
            row, column = np.argwhere(~np.isfinite(values))[0]
            raise RetiltError(
                f"{argument} has {values[row, column]} for {self.names[column]!r} in row {row} "
                "(counting from 0). Give finite numbers."
            )
        return values

    def wrap(self, values: Array) -> Any:
        return pd.DataFrame(values, columns=self.names) if self.named else values


def _has_names(given: Any) -> bool:
    if isinstance(given, pd.DataFrame):
        return not isinstance(given.columns, pd.RangeIndex)
    if isinstance(given, list):
        return bool(given) and isinstance(given[0], Mapping)
    return isinstance(given, Mapping) or hasattr(given, "schema")


def _numbers(given: Any, argument: str) -> Array:
    try:
        if isinstance(given, pd.Series | pd.DataFrame):
            return given.to_numpy(float, na_value=np.nan)
        if given is None or np.iscomplexobj(given):
            raise TypeError("None" if given is None else "complex numbers")
        return np.ma.filled(given.astype(float), np.nan) if np.ma.isMA(given) else _floats(given)
    except (TypeError, ValueError) as error:
        raise RetiltError(
            f"{argument} must hold real numbers, as many in every row ({error}). Turn anything "
            "else into numbers, such as summary statistics."
        ) from error


def _floats(given: Any) -> Array:
    return np.asarray(given).astype(float)
