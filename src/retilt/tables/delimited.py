"""CSV as people save it: read as text cells, and written back in the same form."""

import csv
import io
from collections import Counter
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from pathlib import Path

import charset_normalizer
import clevercsv
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from retilt.errors import RetiltError
from retilt.tables import text

HEAD_LINES = 60
MARK_ROWS = 2_000
WRITE_ROWS = 100_000


@dataclass(frozen=True)
class Layout:
    """`mark` is the decimal mark: None if no cell shows one, "?" if either is then likely."""

    encoding: str = "utf_8"
    delimiter: str = ","
    mark: str | None = None
    newline: str = "\n"
    preamble: str = ""  # whatever stands above the header
    header: tuple[str, ...] | None = None


def read_delimited(path: Path) -> tuple[pa.Table, Layout]:
    decoded = charset_normalizer.from_path(
        path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0, language_threshold=1.0
    ).best()
    if decoded is None or "\0" in str(decoded):
        raise RetiltError(
            f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV or Parquet."
        )
    content = str(decoded).removeprefix("\ufeff")
    lines = list(islice(io.StringIO(content[:2_000_000], newline=""), HEAD_LINES))
    if not content.strip():
        raise RetiltError(f"{path} is empty.")
    dialect = clevercsv.Sniffer().sniff(
        "".join(lines[-HEAD_LINES // 2 :] if len(lines) == HEAD_LINES else lines)[:20_000],
        delimiters=",;\t|",
    )
    delimiter = (dialect and dialect.delimiter) or ","
    try:
        above, through, header = _find_header(lines, delimiter, path)
    except csv.Error as error:
        raise RetiltError(f"Cannot read {path} as CSV: {error}.") from error
    if len(header) == 1 and not any(delimiter in line for line in lines[:through]):
        delimiter = ";"  # one column, whose commas are decimal
    cells = _read_cells(content[sum(map(len, lines[:through])) :], header, delimiter, path)
    marks = set().union(*(text.proven_marks(c[:MARK_ROWS].combine_chunks()) for c in cells.columns))
    mark = next(iter(marks)) if len(marks) == 1 else "?" if marks or delimiter == ";" else None
    return cells, Layout(
        encoding="utf_8_sig" if decoded.bom and decoded.encoding == "utf_8" else decoded.encoding,
        delimiter=delimiter,
        mark=mark,
        newline="\r\n" if lines[above].endswith("\r\n") else "\n",
        preamble="".join(lines[:above]),
        header=tuple(header),
    )


def _find_header(lines: list[str], delimiter: str, path: Path) -> tuple[int, int, list[str]]:
    """The lines above the header, those up to its end, and its cells. A title has few cells."""
    reader = csv.reader(lines, delimiter=delimiter)
    rows = [(row, reader.line_num) for row in reader]
    filled = [sum(bool(cell.strip()) for cell in row) for row, _ in rows]
    widths = Counter(len(row) for (row, _), count in zip(rows, filled) if count)
    if not widths:
        raise RetiltError(f"{path} has no header in its first {HEAD_LINES} lines.")
    width, most = max(widths, key=lambda w: (widths[w], w)), max(filled)
    for index, (row, end) in enumerate(rows):
        unnamed_index = most == 2 and len(row) == 2 and not row[0].strip()
        enough = filled[index] > most / 2 or (filled[index] and unnamed_index)
        if enough and len(row) >= min(width, most) and not row[0].startswith("sep="):
            names = pa.array([cell for cell in row if cell.strip()])
            if not text.strays(names).any() and names.to_pylist() != [*map(str, range(len(names)))]:
                raise RetiltError(
                    f"{path} has numbers where its header should be (line {end}). Name the columns."
                )
            return rows[index - 1][1] if index else 0, end, row
    raise RetiltError(f"{path} has no header with as many cells as its rows.")


def _read_cells(body: str, header: list[str], delimiter: str, path: Path) -> pa.Table:
    names = [name.strip() or f"(unnamed {index + 1})" for index, name in enumerate(header)]
    ragged = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.replace(delimiter, "").strip():
            ragged.append(row)
            return "error"
        return "skip"

    try:
        cells = pyarrow.csv.read_csv(
            pa.py_buffer(f"{body}\n".encode()),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 24),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values='"' in body, invalid_row_handler=on_ragged
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise RetiltError(f"Cannot read {path} as CSV: {error}.") from error
        row = ragged[0]
        raise RetiltError(
            f"In {path}, row {row.number} below the header has {row.actual_columns} cells, but the "
            f"header has {row.expected_columns}: {row.text[:80]!r}. Correct or remove it."
        ) from error
    if body.count('"') % 2 and any("\n" in column[-1].as_py() for column in cells.columns):
        raise RetiltError(
            f"In {path}, row {len(cells)} below the header opens a quote that never closes."
        )
    blank = (pc.equal(pc.utf8_trim_whitespace(column), "") for column in cells.columns)
    if pc.any(first := next(blank)).as_py():
        cells = cells.filter(pc.invert(reduce(pc.and_, blank, first)))
    return cells


def write_delimited(path: Path, table: pa.Table, layout: Layout) -> None:
    """Text cells go out as they are; numbers take the layout's decimal mark."""
    kept = layout.header or ()
    header = pa.array([*kept, *table.column_names[len(kept) :]])
    with path.open("w", encoding=layout.encoding, newline="") as file:
        file.write(
            layout.preamble
            + layout.delimiter.join(_cells(header, layout).to_pylist())
            + layout.newline
        )
        for batch in table.to_batches(WRITE_ROWS):
            columns = [_cells(column, layout) for column in batch.columns]
            lines = pc.binary_join_element_wise(*columns, layout.delimiter).to_pylist()
            file.write(layout.newline.join([*lines, ""]))


def _cells(column: pa.Array, layout: Layout) -> pa.Array:
    cells = pc.cast(column, pa.string()).fill_null("")
    if layout.mark == "," and pa.types.is_floating(column.type):
        cells = pc.replace_substring(cells, ".", ",")
    special = pc.match_substring_regex(cells, f'["\r\n{layout.delimiter}]')
    if not pc.any(special).as_py():
        return cells
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(special, quoted, cells)
