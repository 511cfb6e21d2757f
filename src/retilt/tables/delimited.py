"""CSV's rows: read as text cells, and written back in the same form."""

from collections.abc import Iterable
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from retilt.errors import RetiltError
from retilt.tables import text
from retilt.tables.layout import BOM, Layout


def read_cells(body: bytes, layout: Layout, name: str, rows_before: int = 0) -> pa.Table:
    """The cells of whole rows: all that follow `layout.start`, or a run of them."""
    if layout.encoding != "utf_8":
        body = body.decode(layout.encoding).encode()
    ragged = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.replace(layout.delimiter, "").strip():
            ragged.append(row)
            return "error"
        return "skip"

    quotes, names = body.count(b'"'), layout.names
    try:
        cells = pyarrow.csv.read_csv(
            pa.py_buffer(body + b"\n"),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 24),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter,
                newlines_in_values=quotes > 0,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise RetiltError(f"Cannot read {name} as CSV: {error}.") from error
        row = ragged[0]
        raise RetiltError(
            f"In {name}, row {rows_before + row.number} below the header has {row.actual_columns} "
            f"cells, but the header has {row.expected_columns}: {row.text[:80]!r}. Correct or "
            "remove it."
        ) from error
    if quotes % 2 and any("\n" in column[-1].as_py() for column in cells.columns):
        raise RetiltError(
            f"In {name}, row {rows_before + len(cells)} below the header opens a quote that never "
            "closes."
        )
    empty = text.empty_rows(cells)
    return cells.filter(~empty) if empty.any() else cells


def write_delimited(file: IO[bytes], batches: Iterable[pa.RecordBatch], layout: Layout) -> None:
    """Text cells go out as they are; numbers take the layout's decimal mark."""
    for index, batch in enumerate(batches):
        lines = []
        if index == 0:
            header = pa.array([*layout.header, *batch.schema.names[len(layout.header) :]])
            names = layout.delimiter.join(_cells(header, layout).to_pylist())
            lines.append(BOM * layout.bom + layout.preamble + names)
        columns = [_cells(column, layout) for column in batch.columns]
        lines += pc.binary_join_element_wise(*columns, layout.delimiter).to_pylist()
        file.write(layout.newline.join([*lines, ""]).encode(layout.encoding))


def _cells(column: pa.Array, layout: Layout) -> pa.Array:
    cells = pc.cast(column, pa.string()).fill_null("")
    if layout.mark == "," and pa.types.is_floating(column.type):
        cells = pc.replace_substring(cells, ".", ",")
    special = pc.match_substring_regex(cells, f'["\r\n{layout.delimiter}]')
    if not pc.any(special).as_py():
        return cells
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(special, quoted, cells)
