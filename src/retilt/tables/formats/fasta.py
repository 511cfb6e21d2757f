"""FASTA, as the columns `name` and `sequence`. Weights are written after each name."""

import re
from pathlib import Path

import pyarrow as pa

from retilt.errors import RetiltError
from retilt.tables.formats.base import Added, File
from retilt.tables.places import Place
from retilt.tables.table import as_table


def read(place: Place) -> File:
    with place.open() as file:
        before, *records = re.split(r"^>", file.read().decode("utf-8-sig"), flags=re.MULTILINE)
    if not records or any(line.strip() and line[0] != ";" for line in before.splitlines()):
        raise RetiltError(f"{place} is not FASTA: it must begin with a line such as >name.")
    parts = [record.partition("\n") for record in records]
    cells = pa.table(
        {
            "name": [name.strip() for name, _, _ in parts],
            "sequence": ["".join(lines.split()) for _, _, lines in parts],
        }
    )
    return File(place, as_table(cells, str(place)), cells)


def write(file: File, added: Added, place: Place, scratch: Path) -> None:
    with place.open("w", scratch) as out:
        for row in file.extended(added).to_pylist():
            weights = "".join(f" {name}={row[name]!r}" for name in added)
            out.write(f">{row['name']}{weights}\n{row['sequence']}\n".encode())
