"""Parquet."""

from pathlib import Path

import pyarrow.parquet

from retilt.tables.formats.base import Added, File
from retilt.tables.places import Place
from retilt.tables.table import as_table


def read(place: Place) -> File:
    with place.open() as file:
        cells = pyarrow.parquet.ParquetFile(file).read()
    return File(place, as_table(cells, str(place)), cells)


def write(file: File, added: Added, place: Place, scratch: Path) -> None:
    pyarrow.parquet.write_table(file.extended(added), scratch)
