"""What every format reads into."""

from dataclasses import dataclass, field

import pyarrow as pa

from retilt.arrays import Array
from retilt.tables.layout import Layout
from retilt.tables.places import Place
from retilt.tables.table import Table, TextTable

Added = dict[str, Array]


@dataclass(frozen=True)
class File:
    """`cells` is what an output carries on; `table` is how a fit reads them."""

    place: Place
    table: Table
    cells: pa.Table
    layout: Layout | None = None
    labels: dict[str, dict[str, str]] = field(default_factory=dict)  # of each column's codes

    def extended(self, added: Added, *, typed: bool = True) -> pa.Table:
        """With the added columns. If `typed`, text that is plainly numbers becomes numbers."""
        cells = self.cells
        if typed and isinstance(self.table, TextTable):
            cells = self.table.typed_cells()
        for name, values in added.items():
            cells = cells.append_column(name, pa.array(values))
        return cells
