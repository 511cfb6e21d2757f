"""A column is a number or a category."""

import re
from collections import Counter
from dataclasses import dataclass
from numbers import Real
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from retilt.arrays import Array
from retilt.errors import RetiltError
from retilt.tables import text

MISSING = "(missing)"
UNKNOWN = -1

_DECIMAL = re.compile(r"[-+]?(0|[1-9]\d*)\.\d+")


@dataclass(frozen=True)
class Number:
    """float64, NaN where missing. Dates are seconds since 1970."""

    values: Array
    dated: bool = False

    def as_category(self) -> "Category":
        return Category.of(pd.to_datetime(self.values, unit="s") if self.dated else self.values)


@dataclass(frozen=True)
class Category:
    """Code 0 is missing; code k is `levels[k - 1]`. Levels are sorted, and all occur."""

    values: Array
    levels: tuple[str, ...]

    @classmethod
    def of(cls, cells: Any) -> "Category":
        codes, distinct = pd.factorize(cells)
        labels = [label(value) for value in distinct.tolist()]
        levels = tuple(sorted(set(labels) - {""}))
        place = {level: code for code, level in enumerate(("", *levels))}
        # pandas codes missing as -1, which picks the last entry.
        return cls(np.array([*(place[name] for name in labels), 0], np.int32)[codes], levels)

    def as_category(self) -> "Category":
        return self

    def as_number(self, where: str) -> Number | None:
        """The same as numbers or dates, if every level is one."""
        cells = pa.array(["", *self.levels])
        values = text.numbers(cells, where)
        if values is not None:
            return Number(values[self.values])
        truth = {"": np.nan, "false": 0.0, "true": 1.0}
        if all(level.lower() in truth for level in self.levels):
            return Number(np.array([truth[cell.lower()] for cell in cells.tolist()])[self.values])
        values = text.dates(cells, where)
        return None if values is None else Number(values[self.values], dated=True)

    def recode(self, levels: tuple[str, ...]) -> Array:
        """Codes in another list of levels; UNKNOWN where it has no such level."""
        if levels == self.levels:
            return self.values
        return np.array([0, *find_levels(self.levels, levels)], np.int32)[self.values]


Column = Number | Category


def label(value: object) -> str:
    """One spelling for a level, so that 1, 1.0 and "1" are the same. Missing is ""."""
    if isinstance(value, str):
        value = value.strip()
        if not value.isascii():  # what looks the same is the same
            value = normalize("NFC", value).replace("\u00a0", " ")
        if len(value) > 15 or not _DECIMAL.fullmatch(value):
            return value
        # "1.10" and "1.1" may be two codes, but "1.0" is a whole number out of a float column.
        return label(float(value)) if float(value).is_integer() else value
    if value is None or value is pd.NA or value is pd.NaT or value != value:
        return ""
    if isinstance(value, np.bool_ | Real):
        number: Any = value
        return str(int(number)) if float(number).is_integer() else repr(float(number))
    return str(value)


def loose(level: str) -> str:
    """A level without its case, spacing and leading zeros; true and false are 1 and 0."""
    folded = text.fold(level)
    if re.fullmatch(r"\d{1,15}(\.\d+)?", folded):
        return label(float(folded))
    return {"true": "1", "false": "0"}.get(folded, folded)


def find_levels(wanted: tuple[str, ...], levels: tuple[str, ...]) -> list[int]:
    """Each wanted level's code: by its spelling, or else by its only loose match."""
    exact = {level: code for code, level in enumerate(levels, 1)}
    if all(level in exact for level in wanted):
        return [exact[level] for level in wanted]
    keys = [loose(level) for level in levels]
    counts = Counter(keys)
    near = {key: code for code, key in enumerate(keys, 1) if counts[key] == 1}
    return [exact.get(level) or near.get(loose(level), UNKNOWN) for level in wanted]


def from_series(series: pd.Series, where: str) -> Column:
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
        return Number(series.to_numpy(np.float64))
    if isinstance(dtype, pd.CategoricalDtype):
        return Category.of(series)
    held = pd.api.types.infer_dtype(series, skipna=True)
    if held == "empty":
        return Number(np.full(len(series), np.nan))
    if held in ("floating", "integer", "mixed-integer-float", "decimal", "boolean"):
        return Number(series.to_numpy(np.float64, na_value=np.nan))
    if held in ("datetime64", "datetime", "date"):
        return Number(text.seconds(series), dated=True)
    if held in ("timedelta64", "timedelta"):
        return Number(np.asarray(pd.to_timedelta(series).dt.total_seconds(), float))
    try:
        if held != "complex":
            return Category.of(series)
    except (TypeError, pa.ArrowException):
        pass
    raise RetiltError(f"{where} holds neither numbers, dates nor text. Leave it out with on=.")


def from_cells(cells: pa.Array, where: str, mark: str | None) -> Column:
    """Type a text file's column by what it holds. Leading zeros mark a code, not a number."""
    values = text.numbers(cells, where, mark)
    if values is not None and not pc.any(_padded(cells[:10_000])).as_py():
        return Number(values)
    if values is None and (values := text.dates(cells, where)) is not None:
        return Number(values, dated=True)
    category = Category.of(cells.to_pandas())
    if values is None and len(category.levels) > 20:
        odd = text.strays(pa.array(["", *category.levels]))
        if odd.mean() < 0.1:
            row = int(odd[category.values].argmax())
            found = f"but row {row + 1} has {cells[row].as_py()!r}"
            raise RetiltError(
                f"{where} holds numbers, {found if odd.any() else 'in two spellings'}. "
                "Correct or empty such cells, or name the column in --categorical."
            )
    if {level.lower() for level in category.levels} <= {"true", "false"}:
        return category.as_number(where) or category
    return category


def _padded(cells: pa.Array) -> pa.Array:
    return pc.match_substring_regex(cells, r"^\s*0\d+\s*$")
