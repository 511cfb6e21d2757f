"""Files in, and the same rows out with their weights."""

from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from retilt.arrays import Array
from retilt.errors import RetiltError, listed
from retilt.tables.delimited import Layout, read_delimited, write_delimited
from retilt.tables.table import Table, TextTable, as_table

PARQUET = (".parquet", ".pq")
DELIMITED = (".csv", ".tsv", ".txt", ".tab", ".dat", "")


@dataclass(frozen=True)
class File:
    path: Path
    table: Table
    cells: pa.Table
    layout: Layout | None = None

    def write(self, path: Path, added: dict[str, Array]) -> None:
        """The input's rows and cells, and the added columns, in the format that `path` names."""
        table = self.cells
        for name, values in added.items():
            table = table.append_column(name, pa.array(values))
        if is_parquet(path):
            from pyarrow import parquet

            parquet.write_table(table, path)
            return
        layout = self.layout or Layout()
        if path.suffix.lower() != self.path.suffix.lower() and path.suffix.lower() in (
            ".csv",
            ".tsv",
        ):
            layout = replace(layout, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
        try:
            write_delimited(path, table, layout)
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
            raise RetiltError(
                f"{self.path} has a column that CSV cannot hold. Write Parquet."
            ) from error


def is_parquet(path: Path) -> bool:
    if path.suffix.lower() not in (*PARQUET, *DELIMITED):
        raise RetiltError(f"{path}: the file types known are {listed([*DELIMITED[:3], *PARQUET])}.")
    return path.suffix.lower() in PARQUET


def read_file(path: Path) -> File:
    try:
        if not is_parquet(path):
            cells, layout = read_delimited(path)
            return File(path, TextTable(cells, str(path), layout.mark), cells, layout)
        from pyarrow import parquet

        with path.open("rb") as file:
            cells = parquet.ParquetFile(file).read()
    except (OSError, pa.ArrowException) as error:
        raise RetiltError(
            f"Cannot read {path}: {getattr(error, 'strerror', None) or error}"
        ) from error
    return File(path, as_table(cells, str(path)), cells)
