"""Files in, and the same rows out with their weights."""

import os
from collections.abc import Collection, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType

from retilt.errors import RetiltError
from retilt.tables.formats.base import Added, File
from retilt.tables.formats.labelled import worded
from retilt.tables.places import Place
from retilt.tables.schema import Schema
from retilt.tables.table import Table, find_name

SHEET_ROWS, SHEET_COLUMNS = 1_048_575, 16_384

_WRITERS = {"excel": "openpyxl", "spss": "pyreadstat", "stata": "pyreadstat", "root": "uproot"}


def _format(place: Place) -> ModuleType:
    name = "labelled" if place.format in ("spss", "stata") else place.format
    return import_module(f"retilt.tables.formats.{name}")


def read_file(place: Place) -> File:
    try:
        os.stat(place.path)
        return _format(place).read(place)
    except RetiltError:
        raise
    except Exception as error:  # each library has errors of its own for a damaged file
        raise RetiltError(f"Cannot read {place}: {_cause(error)}") from error


def read_files(places: Sequence[Place], schema: Schema | None = None) -> list[File]:
    """Files to be compared with each other, or with a model that has this `schema`."""
    files = [read_file(place) for place in places]
    return [
        worded(file, partial(_levels, [other for other in files if other is not file], schema))
        if file.labels
        else file
        for file in files
    ]


def _levels(others: Sequence[File], schema: Schema | None, name: str) -> Collection[str]:
    """How the other side spells a column's values. A number, as "0", stands for all numbers."""
    if schema and (own := find_name(name, list(schema))):
        return schema[own].levels or ["0"]
    for other in others:
        table = other.table
        if own := table.find(name):
            labels = other.labels.get(own, {})
            found = table.category(own).levels
            return [labels[code] for code in found] if set(found) <= set(labels) else found
        if table.find("variable") and table.find("target"):
            return _target_levels(table, name)
    return []


def _target_levels(targets: Table, name: str) -> list[str]:
    def cells(heading: str) -> list[str]:
        column = targets.category(heading)
        return [("", *column.levels)[code] for code in column.values]

    levels, found = cells("level") if targets.find("level") else [""] * len(targets), []
    for variable, level in zip(cells("variable"), levels):
        names = variable.split(":")
        for own, part in zip(names, level.split(":") if len(names) > 1 else [level]):
            if find_name(name, [own]):
                found.append(part or "0")
    return found


def check_output(file: File, added: Sequence[str], place: Place) -> None:
    """Refuse, before any work, what `write_file` could not do."""
    if place.format in _WRITERS:
        place.needs(_WRITERS[place.format])
    if place.format == "fasta" != file.place.format:
        raise RetiltError(f"Cannot write {place}: FASTA has no room for columns. Write TSV.")
    if place.format != "excel":
        return
    if place.suffix != ".xlsx":
        raise RetiltError(f"Cannot write {place}: a spreadsheet is written as .xlsx.")
    if len(file.cells) > SHEET_ROWS or file.cells.num_columns + len(added) > SHEET_COLUMNS:
        raise RetiltError(
            f"Cannot write {place}: a sheet holds {SHEET_ROWS:,} rows and {SHEET_COLUMNS:,} "
            "columns at most. Write CSV or Parquet."
        )


def write_file(file: File, added: Added, place: Place, scratch: Path | None = None) -> None:
    """The input's rows and cells, and the added columns, in the format that `place` names."""
    try:
        _format(place).write(file, added, place, scratch or place.path)
    except (RetiltError, OSError):
        raise
    except Exception as error:  # a name or a value that the format has no room for
        raise RetiltError(
            f"Cannot write {place}: {_cause(error)} Parquet holds any table."
        ) from error


def _cause(error: Exception) -> str:
    said = str(getattr(error, "strerror", None) or error).strip() or type(error).__name__
    return said.splitlines()[0].rstrip(".") + "."
