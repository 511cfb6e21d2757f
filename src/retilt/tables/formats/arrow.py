"""Arrow's file format, also known as Feather."""

from pathlib import Path

import pyarrow as pa

from retilt.tables.formats.base import Added, File
from retilt.tables.places import Place
from retilt.tables.table import as_table


def read(place: Place) -> File:
    with place.open() as file:
        cells = pa.ipc.open_file(file).read_all()
    return File(place, as_table(cells, str(place)), cells)


def write(file: File, added: Added, place: Place, scratch: Path) -> None:
    table = file.extended(added)
    with place.open("w", scratch) as out, pa.ipc.new_file(out, table.schema) as writer:
        writer.write_table(table)
