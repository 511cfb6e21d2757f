"""The form of a CSV file, found from its head: encoding, separator, header and decimal mark."""

import codecs
import csv
import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

import pyarrow as pa

from retilt.errors import RetiltError
from retilt.tables import text
from retilt.tables.places import Place

HEAD_BYTES = 1 << 21
HEAD_LINES = 60
BOM = "\ufeff"
ENCODINGS = ["utf_8", "utf_16", "cp1252"]


@dataclass(frozen=True)
class Layout:
    """`mark` is the decimal mark: None if no cell shows one, "?" if either is then likely.

    The rows begin at byte `start`, and any run of whole rows decodes by itself in `encoding`.
    """

    encoding: str = "utf_8"
    bom: bool = False
    delimiter: str = ","
    mark: str | None = None
    newline: str = "\n"
    preamble: str = ""  # whatever stands above the header
    header: tuple[str, ...] = ()
    start: int = 0

    @property
    def names(self) -> list[str]:
        return column_names(self.header)


def column_names(header: Sequence[str]) -> list[str]:
    return [name.strip() or f"(unnamed {index + 1})" for index, name in enumerate(header)]


def read_head(place: Place) -> bytes:
    """Enough whole lines for `find_layout`."""
    with place.open() as file:
        head = file.read(HEAD_BYTES)
    if len(head) < HEAD_BYTES:
        return head
    return head[: head.rfind(b"\n") + 1 + head.startswith(codecs.BOM_UTF16_LE)] or head


def find_encoding(content: bytes, name: str) -> str:
    import charset_normalizer

    matches = charset_normalizer.from_bytes(
        content, cp_isolation=ENCODINGS, threshold=100.0, language_threshold=1.0
    )
    # Its own ranking is for prose, and would read a table's minus sign as three letters.
    found = min(matches, key=lambda match: ENCODINGS.index(match.encoding), default=None)
    if found is None or "\0" in str(found):
        raise RetiltError(
            f"{name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8."
        )
    if found.encoding == "utf_16":
        return "utf_16_le" if content.startswith(codecs.BOM_UTF16_LE) else "utf_16_be"
    return found.encoding


def find_layout(content: bytes, name: str) -> Layout:
    """From a file's bytes, or its head. The encoding suits all of `content`."""
    import clevercsv

    encoding = find_encoding(content, name)
    head = content[:HEAD_BYTES].decode(encoding, errors="ignore")
    bom = BOM * head.startswith(BOM)
    lines = list(islice(io.StringIO(head.removeprefix(BOM), newline=""), text.MARK_ROWS))
    if not any(line.strip() for line in lines):
        raise RetiltError(f"{name} is empty.")
    sample = lines[HEAD_LINES // 2 if len(lines) >= HEAD_LINES else 0 : HEAD_LINES]
    dialect = clevercsv.Sniffer().sniff("".join(sample)[:20_000], delimiters=",;\t|")
    delimiter = (dialect and dialect.delimiter) or ","
    try:
        rows, ends = _split(lines[:HEAD_LINES], delimiter)
    except csv.Error as error:
        raise RetiltError(f"Cannot read {name} as CSV: {error}.") from error
    index = find_header(rows, name)
    header, above, through = rows[index], ends[index], ends[index + 1]
    if len(header) == 1 and not any(delimiter in line for line in lines[:through]):
        delimiter = ";"  # one column, whose commas are decimal
    mark = text.decimal_mark(_head_cells(lines[through:], len(header), delimiter))
    return Layout(
        encoding=encoding,
        bom=bool(bom),
        delimiter=delimiter,
        mark=mark or ("?" if delimiter == ";" else None),
        newline="\r\n" if lines[above].endswith("\r\n") else "\n",
        preamble="".join(lines[:above]),
        header=tuple(header),
        start=len("".join([bom, *lines[:through]]).encode(encoding)),
    )


def _split(lines: list[str], delimiter: str) -> tuple[list[list[str]], list[int]]:
    """The rows, and how many lines precede each, since a quoted cell may span several."""
    reader = csv.reader(lines, delimiter=delimiter)
    found = [(row, reader.line_num) for row in reader]
    return [row for row, _ in found], [0, *(end for _, end in found)]


def _head_cells(lines: list[str], width: int, delimiter: str) -> list[pa.Array]:
    try:
        rows = [row for row in _split(lines, delimiter)[0] if len(row) == width]
    except csv.Error:  # reading the cells will name the row
        return []
    return [pa.array(column) for column in zip(*rows)]


def find_header(rows: Sequence[Sequence[str]], name: str) -> int:
    """Which of a file's first rows names the columns. A title has few cells."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    widths = Counter(len(row) for row, count in zip(rows, filled) if count)
    if not widths:
        raise RetiltError(f"{name} has no header in its first {HEAD_LINES} lines.")
    width, most = max(widths, key=lambda w: (widths[w], w)), max(filled)
    for index, row in enumerate(rows):
        unnamed_index = most == 2 and len(row) == 2 and not row[0].strip()
        enough = filled[index] > most / 2 or (filled[index] and unnamed_index)
        if enough and len(row) >= min(width, most) and not row[0].startswith("sep="):
            if _heads_a_header(rows[index : index + 6]):
                continue
            names = pa.array([cell for cell in row if cell.strip()])
            if not text.strays(names).any() and names.to_pylist() != [*map(str, range(len(names)))]:
                raise RetiltError(
                    f"{name} has numbers where its header should be (line {index + 1}). "
                    "Name the columns."
                )
            return index
    raise RetiltError(f"{name} has no header with as many cells as its rows.")


def _heads_a_header(rows: Sequence[Sequence[str]]) -> bool:
    """Has the first row gaps, above a full row of words that stands above a number?"""
    if all(cell.strip() for cell in rows[0][1:]):
        return False
    for row, below in pairwise(rows):
        if row and all(cell.strip() for cell in row):
            numbers = [cell for cell in below if any(map(str.isdigit, cell))]
            words = text.strays(pa.array([*row, *numbers]))
            return bool(words[: len(row)].all() and not words.all())
    return False
