"""CSV and TSV."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from retilt.errors import RetiltError
from retilt.tables.delimited import read_cells, write_delimited
from retilt.tables.formats.base import Added, File
from retilt.tables.layout import Layout, find_layout
from retilt.tables.oddities import refuse_total, refuse_units
from retilt.tables.places import Place
from retilt.tables.table import TextTable

WRITE_ROWS = 100_000
_FORMULA = r"(?s)^(\s*(=.|[-+@].*[(|!]))"


def read(place: Place) -> File:
    with place.open() as file:
        content = file.read()
    layout = find_layout(content, str(place))
    cells = read_cells(content[layout.start :], layout, str(place))
    refuse_units(cells, str(place))
    refuse_total(cells, str(place), layout.mark)
    return File(place, TextTable(cells, str(place), layout.mark), cells, layout)


def write(file: File, added: Added, place: Place, scratch: Path) -> None:
    batches = file.extended(added, typed=False).to_batches(WRITE_ROWS)
    write_batches(batches, file.layout, file.place, place, scratch)


def write_batches(
    batches: Iterable[pa.RecordBatch],
    own: Layout | None,
    source: Place,
    place: Place,
    scratch: Path,
) -> None:
    """`own` is the layout of `source`, if that is text."""
    layout = output_layout(own, source, place)
    try:
        with place.open("w", scratch) as out:
            write_delimited(out, batches if own else map(as_inert, batches), layout)
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
        raise RetiltError(f"{source} has a column that CSV cannot hold. Write Parquet.") from error


def output_layout(layout: Layout | None, source: Place, output: Place) -> Layout:
    """The input's, unless the output's name asks for another separator."""
    layout = layout or Layout()
    if output.suffix == source.suffix:
        return layout
    if output.suffix == ".tsv" or (output.suffix == ".csv" and layout.delimiter == "\t"):
        return replace(layout, delimiter="\t" if output.suffix == ".tsv" else ",", preamble="")
    return layout


def as_inert(batch: pa.RecordBatch) -> pa.RecordBatch:
    """CSV has no types, so text from a typed file could turn into a formula in a spreadsheet."""

    def inert(cells: pa.Array) -> pa.Array:
        if pa.types.is_primitive(cells.type):
            return cells
        return pc.replace_substring_regex(cells.cast(pa.string()), _FORMULA, r"'\1")

    names = inert(pa.array(batch.schema.names)).to_pylist()
    return pa.record_batch([inert(column) for column in batch.columns], names=names)
