"""A part is a run of rows that one worker reads in order, as pieces that fit in memory."""

import codecs
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from retilt.arrays import Array
from retilt.errors import RetiltError
from retilt.tables.delimited import read_cells
from retilt.tables.layout import Layout
from retilt.tables.places import Place
from retilt.tables.table import Table, TextTable, as_table, find_name

PIECE_ROWS = 131_072
PIECE_CELLS = 1_000_000
PIECE_BYTES = 1 << 22  # of text


@dataclass(frozen=True)
class Piece:
    """`offset` counts the part's rows before it; `cells` are a file's own, for the output."""

    part: int
    offset: int
    table: Table
    cells: pa.Table | None = None


def piece_rows(columns: int) -> int:
    return max(1024, min(PIECE_ROWS, PIECE_CELLS // max(1, columns)))


def rows_of(table: Table, rows: Array, names: Sequence[str]) -> pa.Table | pd.DataFrame:
    """A copy of some rows, which `joined` puts together again."""
    if isinstance(table, TextTable):
        return table.cells.select(names).take(rows)
    return pd.DataFrame({name: table.series(name).array.take(rows) for name in names})


def joined(parts: Sequence[pa.Table | pd.DataFrame], like: Table, role: str) -> Table:
    if isinstance(like, TextTable):
        return TextTable(pa.concat_tables(parts), role, like.mark)
    frame = pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)
    declared = [name for name in frame if like.series(name).dtype == "category"]
    return Table(frame.astype(dict.fromkeys(declared, "category")), role)


@dataclass(frozen=True)
class FramePart:
    index: int
    table: Table

    def read(self, columns: Sequence[str]) -> Iterator[Piece]:
        table = self.table
        for first in range(0, len(table), PIECE_ROWS):
            own = (
                TextTable(table.cells.slice(first, PIECE_ROWS), table.role, table.mark)
                if isinstance(table, TextTable)
                else Table(table.frame.iloc[first : first + PIECE_ROWS], table.role)
            )
            own.first_row = first
            yield Piece(self.index, first, own)


@dataclass(frozen=True)
class FilePart:
    """CSV if it has a `layout`; else the row `groups` of a Parquet file, from row `first` on.

    `names` are the file's own columns; `constants` come from folders such as year=2024.
    """

    index: int
    place: Place
    names: Sequence[str]
    constants: dict[str, str]
    layout: Layout | None = None
    groups: Sequence[int] = ()
    first: int = 0

    def read(self, columns: Sequence[str]) -> Iterator[Piece]:
        stored = {c: find_name(c, list(self.names)) for c in columns if c not in self.constants}
        offset = 0
        with readable(self.place):
            for cells in self._text() if self.layout else self._parquet(list(stored.values())):
                if not len(cells):
                    continue
                lines = [
                    cells[stored[c]] if c in stored else pa.repeat(self.constants[c], len(cells))
                    for c in columns
                ]
                cells, role = pa.table(lines, names=list(columns)), str(self.place)
                table = (
                    TextTable(cells, role, self.layout.mark)
                    if self.layout
                    else as_table(cells, role)
                )
                table.first_row = self.first + offset
                yield Piece(self.index, offset, table, cells)
                offset += len(cells)

    def _parquet(self, columns: list[str | None]) -> Iterator[pa.Table]:
        with pyarrow.parquet.ParquetFile(
            self.place.path, buffer_size=1 << 20, pre_buffer=False
        ) as file:
            for batch in file.iter_batches(
                piece_rows(len(columns)), self.groups, columns or self.names[:1], use_threads=False
            ):
                yield pa.table(batch)

    def _text(self) -> Iterator[pa.Table]:
        assert self.layout is not None
        layout, before = replace(self.layout, encoding="utf_8"), 0
        with self.place.open() as file:
            file.read(layout.start)
            for body in _whole_rows(file, self.layout.encoding):
                cells = read_cells(body, layout, str(self.place), before)
                before += len(cells)
                yield cells


def _whole_rows(file: IO[bytes], encoding: str) -> Iterator[bytes]:
    """Runs of UTF-8 that end with a line, outside any quotes."""
    decoder, rest = codecs.getincrementaldecoder(encoding)(), b""
    while read := file.read(PIECE_BYTES):
        rest += read if encoding == "utf_8" else decoder.decode(read).encode()
        newline = b"\n" if b"\n" in rest else b"\r"
        last = end = rest.rfind(newline) + 1
        quotes = rest.count(b'"', 0, end)
        while quotes % 2:
            earlier = rest.rfind(newline, 0, rest.rfind(b'"', 0, end)) + 1
            quotes, end = quotes - rest.count(b'"', earlier, end), earlier
        if end < last - PIECE_BYTES:  # no cell is this long: the quote was a stray, as in 5"
            end = last
        yield rest[:end]
        rest = rest[end:]
    yield rest


@contextmanager
def readable(place: Place) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, UnicodeError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or error
        raise RetiltError(f"Cannot read {place}: {cause}") from error
