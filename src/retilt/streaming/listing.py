"""From a path, a folder or a glob to the parts of its files."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pyarrow.parquet

from retilt.errors import RetiltError, listed
from retilt.streaming.memory import row_bytes
from retilt.streaming.parts import FilePart, readable
from retilt.tables.layout import find_layout, read_head
from retilt.tables.places import Place, locate
from retilt.tables.table import find_name

STREAMED = ("parquet", "delimited")
PART_ROWS = 1_000_000
TEXT_GROWTH = 14  # bytes of memory that a byte of CSV takes, when read whole and fitted
PACKING = 6


def is_path(given: object) -> bool:
    several = isinstance(given, list | tuple) and len(given) > 0
    return isinstance(given, str | os.PathLike) or (
        several and all(isinstance(item, os.PathLike) for item in given)  # type: ignore[attr-defined]
    )


def list_places(given: str | os.PathLike[str] | Sequence[os.PathLike[str]]) -> list[Place]:
    """Files in the order of their names, with part-2 before part-10."""
    if isinstance(given, list | tuple):
        return [place for item in given for place in list_places(item)]
    path = Path(given)  # type: ignore[arg-type]
    if path.is_dir():
        found = [p for p in path.rglob("*") if not _hidden(p.relative_to(path)) and _is_table(p)]
    elif path.exists() or not glob.has_magic(str(path)):
        return [locate(path)]
    else:
        found = [p for p in map(Path, glob.glob(str(path), recursive=True)) if _is_table(p)]
    if not found:
        raise RetiltError(f"Cannot read {given}: there is no Parquet or CSV file there.")
    return [locate(p) for p in sorted(found, key=_natural)]


def _hidden(path: Path) -> bool:
    return any(name.startswith((".", "_")) for name in path.parts)


def _is_table(path: Path) -> bool:
    with suppress(RetiltError):
        place = locate(path)
        return path.is_file() and place.format in STREAMED and place.suffix != ""
    return False


def _natural(path: Path) -> list[int | str]:
    return [int(x) if k % 2 else x for k, x in enumerate(re.split(r"(\d+)", str(path)))]


def is_small(given: object, places: Sequence[Place], spare: float) -> bool:
    """Is it one file, to be read whole? Only CSV and Parquet can be read in any other way."""
    place = places[0]
    if len(places) > 1 or (isinstance(given, str | os.PathLike) and Path(given).is_dir()):
        return False
    if place.format not in STREAMED or not place.path.is_file():
        return True
    if place.format == "delimited":
        return place.path.stat().st_size * TEXT_GROWTH * PACKING ** bool(place.compression) < spare
    with readable(place):
        meta = pyarrow.parquet.read_metadata(place.path)
    texts = sum(column.physical_type == "BYTE_ARRAY" for column in meta.schema)
    return bool(meta.num_rows * row_bytes(meta.num_columns, texts) < spare)


def list_parts(places: Sequence[Place]) -> list[FilePart]:
    """The files must be of one format, and have the same columns, in any order."""
    root = Path(os.path.commonpath([place.path.absolute().parent for place in places]))
    parts = [part for place in places for part in _parts(place, root)]
    if not parts:
        raise RetiltError(f"There are no rows in {listed(map(str, places), 3)}.")
    first, marks = parts[0], {part.layout.mark for part in parts if part.layout}
    for part in parts:
        if part.place.format != first.place.format:
            raise RetiltError(f"{first.place} and {part.place} differ in format. Use a glob.")
        for one, other in ((first, part), (part, first)):
            names = [*other.names, *other.constants]
            if lacks := [n for n in (*one.names, *one.constants) if not find_name(n, names)]:
                raise RetiltError(f"{other.place} lacks {listed(lacks)}, which {one.place} has.")
    if {".", ","} <= marks:
        raise RetiltError(f"The files beside {first.place} differ in their decimal mark.")
    mark = next((mark for mark in (".", ",", "?") if mark in marks), None)
    return [
        replace(part, index=index, layout=part.layout and replace(part.layout, mark=mark))
        for index, part in enumerate(parts)
    ]


def _parts(place: Place, root: Path) -> Iterator[FilePart]:
    if place.format not in STREAMED:
        raise RetiltError(f"{place} cannot be read in pieces. Convert it to Parquet.")
    folders = place.path.absolute().parent.relative_to(root).parts
    pairs = (name.split("=", 1) for name in folders if "=" in name)
    constants = {unquote(name): unquote(value) for name, value in pairs}
    with readable(place):
        if not place.path.stat().st_size:
            return
        if place.format == "delimited":
            if (head := read_head(place)).strip():
                layout = find_layout(head, str(place))
                if head[layout.start :].strip():
                    yield FilePart(0, place, layout.names, constants, layout)
            return
        with pyarrow.parquet.ParquetFile(place.path) as file:
            meta, names = file.metadata, file.schema_arrow.names
    names = [name for name in names if not name.startswith("__index_level_")]
    groups, first, rows = [], 0, 0
    for group in range(meta.num_row_groups):
        groups.append(group)
        rows += meta.row_group(group).num_rows
        if rows >= PART_ROWS or (rows and group == meta.num_row_groups - 1):
            yield FilePart(0, place, names, constants, None, groups, first)
            groups, first, rows = [], first + rows, 0
