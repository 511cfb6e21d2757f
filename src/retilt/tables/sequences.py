"""Sequences of letters, as columns: the length, and the letter at each position from both ends."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from retilt.arrays import Array
from retilt.errors import RetiltError, listed
from retilt.tables.columns import Category, Column, Number
from retilt.tables.table import Table

LETTERS = "(letters)"  # among a side's values, beside the schema's columns
BROKEN = "*_~#"  # a stop codon, or a shift of the reading frame
MOST_LETTERS = 250
MOST_POSITIONS = 1_000
MOST_CELLS = 500_000_000  # rows times positions, or letters
GENES = ("v_call", "j_call")


@dataclass(frozen=True)
class Letters:
    """Rows of any length, which slice as an array does. Code 0 is a letter outside the alphabet."""

    codes: Array
    starts: Array
    lengths: Array

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | Array) -> "Letters":
        return Letters(self.codes, self.starts[rows], self.lengths[rows])

    @classmethod
    def joined(cls, parts: Sequence["Letters"]) -> "Letters":
        firsts = np.cumsum([0, *(len(part.codes) for part in parts)])
        return cls(
            np.concatenate([part.codes for part in parts]),
            np.concatenate([part.starts + first for part, first in zip(parts, firsts)]),
            np.concatenate([part.lengths for part in parts]),
        )

    def at(self, position: int) -> Array:
        """Counting from 1, or back from -1; 0 past a row's end."""
        places = self.starts + (position - 1 if position > 0 else self.lengths + position)
        codes = self.codes.take(places, mode="clip").astype(np.int32)
        return codes * (self.lengths >= abs(position))


@dataclass(frozen=True)
class Text:
    """A column's cells in upper case, as code points. `lengths` is 0 where a cell is unusable."""

    points: Array
    starts: Array
    lengths: Array
    remarks: list[str]

    @classmethod
    def read(cls, table: Table, name: str) -> "Text":
        try:
            cells = pa.array(table.series(name), from_pandas=True)
            cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
            cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
            cells = cells.cast(pa.string()) if cells.null_count == len(cells) else cells
            cells = pc.utf8_upper(pc.utf8_trim_whitespace(cells)).fill_null("")
        except pa.ArrowException as error:
            raise RetiltError(f"{table.where(name)} must hold sequences, as text.") from error
        lengths = np.asarray(pc.utf8_length(cells), np.int64)
        if lengths.sum() > MOST_CELLS:
            raise RetiltError(f"{table.where(name)} has over {MOST_CELLS:,} letters, the limit.")
        joined = "".join(cells.to_pylist())
        wide = not joined.isascii()
        points = np.frombuffer(joined.encode("utf-32-le" if wide else "ascii"), f"<u{1 + 3 * wide}")
        broken = np.asarray(pc.match_substring_regex(cells, f"[{BROKEN}]"))
        found = [f"{(lengths == 0).sum():,} empty"] * bool((lengths == 0).any())
        for mark in BROKEN if broken.any() else "":
            if count := pc.sum(pc.match_substring(cells, mark)).as_py():
                found.append(f"{count:,} with {mark!r}")
        remarks = []
        if (unusable := broken | (lengths == 0)).any():
            first = int(unusable.argmax())
            remarks.append(
                f"{table.where(name)} has {unusable.sum():,} unproductive sequence(s): "
                f"{', '.join(found)}; the first is {cells[first].as_py()[:40]!r} in "
                f"{table.row(first)}. They are not modelled, and their ratio and weight are 0."
            )
        return cls(points, np.cumsum(lengths) - lengths, lengths * ~unusable, remarks)

    @property
    def alphabet(self) -> set[str]:
        return set(map(chr, np.flatnonzero(np.bincount(self.points)))) - set(BROKEN)


@dataclass(frozen=True)
class Spelling:
    """How a fit reads its sequences. Rows of one length need no positions from the end."""

    column: str
    alphabet: str
    positions: Sequence[int]

    @classmethod
    def of(cls, column: str, texts: Sequence[Text]) -> "Spelling":
        alphabet = "".join(sorted(set().union(*(text.alphabet for text in texts))))
        if len(alphabet) > MOST_LETTERS:
            raise RetiltError(
                f"Column {column!r} has {len(alphabet):,} different letters; the limit is "
                f"{MOST_LETTERS}."
            )
        lengths = np.concatenate([text.lengths[text.lengths > 0] for text in texts])
        ends = (1,) if np.ptp(lengths) == 0 else (1, -1)
        most = min(MOST_POSITIONS, MOST_CELLS // len(lengths)) // len(ends)
        reach = min(int(np.quantile(lengths, 0.99, method="higher")), most)
        return cls(column, alphabet, [end * (k + 1) for end in ends for k in range(reach)])

    @property
    def length(self) -> str:
        return f"length({self.column})"

    @property
    def places(self) -> dict[str, int]:
        return {f"{self.column}[{position}]": position for position in self.positions}

    def view(self, table: Table) -> "SequenceTable":
        if not table.named and len(table.names) == 1:  # a plain list of sequences
            table = Table(table.frame.set_axis([self.column], axis=1), table.role)
        return SequenceTable(table, self, Text.read(table, table.require(self.column)))


class SequenceTable(Table):
    """A table, with its sequences' columns added, and with genes in place of alleles."""

    def __init__(self, table: Table, spelling: Spelling, text: Text) -> None:
        super().__init__(table.frame, table.role)
        self.table, self.spelling, self.remarks = table, spelling, text.remarks
        self._places = spelling.places
        self.names = list(dict.fromkeys([*table.names, spelling.length, *self._places]))
        self._labels = dict.fromkeys(self.names)
        known = list(map(ord, spelling.alphabet))
        codes = np.zeros(max([*known, int(text.points.max(initial=0))]) + 1, np.uint8)
        codes[known] = 1 + np.arange(len(known))
        self.letters = Letters(np.append(codes[text.points], codes[:1]), text.starts, text.lengths)
        if strange := sorted(text.alphabet - set(spelling.alphabet)):
            self.remarks = [
                *text.remarks,
                f"{table.where(spelling.column)} has letters that the fit never saw: "
                f"{listed(strange)}. They count as no evidence either way.",
            ]

    @property
    def carried(self) -> dict[str, Any]:
        return {LETTERS: self.letters}

    def weights(self, given: Any, argument: str, *, whole: bool = True) -> Array:
        return super().weights(given, argument, whole=whole) * (self.letters.lengths > 0)

    def row(self, position: int) -> str:
        return self.table.row(position)

    def series(self, name: object) -> pd.Series:
        own = self.require(name)
        if own in self._places or own == self.spelling.length:
            return pd.Series(self.column(own).values, self.frame.index, copy=False)
        return self.table.series(own)

    def _type(self, name: str) -> Column:
        if name in self._places:
            return Category(self.letters.at(self._places[name]), tuple(self.spelling.alphabet))
        if name == self.spelling.length:
            return Number(self.letters.lengths.astype(float))
        return self._categorise(name) if _is_call(name) else self.table.column(name)

    def _categorise(self, name: str) -> Category:
        if name in self._places or name == self.spelling.length:
            return self.column(name).as_category()
        found = self.table.category(name)
        if not _is_call(name):
            return found
        genes = Category.of(pd.Series(["", *(re.split("[*,]", x)[0] for x in found.levels)]))
        return Category(genes.values[found.values], genes.levels)


def _is_call(name: str) -> bool:
    """AIRR's gene columns, such as TRBV7-8*01,TRBV7-9*03. The first gene listed stands."""
    return name.lower().endswith("_call")


def spelled(tables: Sequence[Table], given: object) -> list[SequenceTable]:
    """The tables of a fit, read alike. Their only column need not be named."""
    if all(len(table.names) == 1 for table in tables) and not tables[0].find(given):
        tables = [Table(table.frame.set_axis([given], axis=1), table.role) for table in tables]
    texts = [Text.read(table, table.require(given)) for table in tables]
    for table, text in zip(tables, texts):
        if not text.lengths.any():
            raise RetiltError(f"{table.where(table.require(given))} has no productive sequence.")
    spelling = Spelling.of(tables[0].require(given), texts)
    return [SequenceTable(table, spelling, text) for table, text in zip(tables, texts)]
