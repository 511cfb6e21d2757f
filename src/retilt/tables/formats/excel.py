"""Spreadsheets: one sheet is read as a table, and a copy of the workbook gets the weights."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from retilt.arrays import Array
from retilt.errors import RetiltError, listed
from retilt.tables import text
from retilt.tables.formats.base import Added, File
from retilt.tables.layout import HEAD_LINES, column_names, find_header
from retilt.tables.oddities import refuse_total, refuse_units
from retilt.tables.places import Place
from retilt.tables.table import TextTable

MOST_CHARACTERS = 32_767
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


@dataclass(frozen=True, kw_only=True)
class Sheet(File):
    """Where the table lies, counting from 1: its header, its rows, and the first free column."""

    title: str
    header: int
    rows: Array
    free: int


def read(place: Place) -> File:
    logging.getLogger("fastexcel").setLevel(logging.ERROR)  # it remarks on each empty column
    book = place.needs("fastexcel").read_excel(place.path)
    title, head = _choose(book, place)
    role = str(replace(place, part=title) if len(book.sheet_names) > 1 else place)
    lines = list(zip(*(c.fill_null("").to_pylist() for c in head.to_arrow().columns)))
    header = find_header(lines, role)

    def load(**options: Any) -> Any:
        return book.load_sheet(
            title, header_row=None, skip_rows=header + 1, schema_sample_rows=None, **options
        )

    body = load()
    columns = body.to_arrow().columns
    if any(c.type == pa.string() and not text.strays(c.drop_null()).all() for c in columns):
        numbers = load(dtypes="float").to_arrow().columns
        columns = [_unrounded(*pair) for pair in zip(columns, numbers)]
    columns = [c.fill_null("") if c.type == pa.string() else c for c in columns]
    cells = pa.table(columns, names=column_names(lines[header])[: len(columns)])
    rows = np.flatnonzero(~text.empty_rows(cells))
    cells = cells.take(rows)
    # Numbers among text have a point, whatever the text beside them uses.
    mark = text.decimal_mark(c.combine_chunks() for c in cells.columns if c.type == pa.string())
    refuse_units(cells, role)
    refuse_total(cells, role, mark)
    return Sheet(
        place,
        TextTable(cells, role, "?" if mark == "," else mark),
        cells,
        title=title,
        header=header + 1,
        rows=rows + header + 2,
        free=body.selected_columns[-1].absolute_index + 2,
    )


def _choose(book: Any, place: Place) -> tuple[str, Any]:
    """The sheet named, or else the first that is visible and not empty; and its first rows."""
    named = [name for name in book.sheet_names if text.fold(name) == text.fold(place.part or "")]
    if place.part and not named:
        raise RetiltError(
            f"{place.path} has no sheet {place.part!r}. It has {listed(book.sheet_names)}."
        )
    for title in named or book.sheet_names:
        head = book.load_sheet(
            title, header_row=None, skip_rows=0, n_rows=HEAD_LINES, dtypes="string"
        )
        if head.width and (named or head.visible == "visible"):
            return title, head
    raise RetiltError(f"{place} is empty.")


def _unrounded(cells: pa.Array, numbers: pa.Array) -> pa.Array:
    """In a column that also has text, fastexcel spells numbers with nine decimals."""
    if cells.type != pa.string():
        return cells
    gap = np.abs(pd.to_numeric(cells.to_pandas(), errors="coerce") - np.asarray(numbers))
    return pc.if_else(np.asarray((gap > 0) & (gap < 1e-8)), numbers.cast(pa.string()), cells)


def write(file: File, added: Added, place: Place, scratch: Path) -> None:
    openpyxl = place.needs("openpyxl")
    if isinstance(file, Sheet) and file.place.suffix in (".xlsx", ".xlsm"):
        # A formula that is written anew has no value until a spreadsheet opens it.
        book = openpyxl.load_workbook(file.place.path, data_only=True)
        sheet = book[file.title]
        for column, (name, values) in enumerate(added.items(), file.free):
            sheet.cell(file.header, column, name).data_type = "s"
            for row, value in zip(file.rows.tolist(), values.tolist()):
                sheet.cell(row, column, value)
    else:
        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet(place.part)
        for line in _lines(file.extended(added), place):
            cells = [openpyxl.cell.WriteOnlyCell(sheet, value) for value in line]
            for cell, value in zip(cells, line):
                if isinstance(value, str):
                    cell.data_type = "s"  # or =1+1 would be a formula, and #N/A an error
            sheet.append(cells)
    book.save(scratch)


def _lines(table: pa.Table, place: Place) -> Iterator[tuple[Any, ...]]:
    """The header and the rows, as values that a sheet can hold."""
    columns = []
    for name, cells in zip(table.column_names, table.columns):
        columns.append([name, *map(_held, cells.to_pylist())])
        for row, value in enumerate(columns[-1]):
            if isinstance(value, str) and (len(value) > MOST_CHARACTERS or _CONTROL.search(value)):
                raise RetiltError(
                    f"Cannot write {place}: in column {name!r}, row {row} is too long for a cell "
                    "or has a control character. Write CSV or Parquet."
                )
    return zip(*columns)


def _held(value: Any) -> Any:
    if isinstance(value, float) and not np.isfinite(value):
        return None if np.isnan(value) else str(value)
    long = isinstance(value, int) and abs(value) >= 10**15  # a sheet keeps 15 digits
    if long or isinstance(value, list | dict | bytes) or getattr(value, "tzinfo", None):
        return str(value)
    return None if value == "" else value
