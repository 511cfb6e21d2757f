"""What `Linear()` leaves: tables over one and two columns, products, and boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from retilt.arrays import Array
from retilt.energies.base import Fitted
from retilt.energies.rows import Binned, Rows
from retilt.energies.smooth import kernels

_ONLY_LINE = np.zeros(1, np.int64)


@dataclass(frozen=True)
class FittedTables(Fitted):
    """`tables` holds one table for each of `columns`, then one for each of `surfaces`."""

    kind = "tables"
    tables: Array
    starts: Array
    columns: Array
    surfaces: list[Any]
    pairs: Array
    products: Array
    sides: Array
    ends: Array
    boxes: Array

    def score(self, rows: Rows) -> Array:
        binned = rows.binned
        scores = np.zeros(len(binned), np.float32)
        kernels.add_tables(scores, 0, binned.cells, self.columns, self.starts, self.tables)
        codes = np.empty((1, len(binned)), np.uint16)
        for k, (columns, groups) in enumerate(self.surfaces, len(self.columns)):
            pair_codes(binned, columns, groups, codes[0])
            kernels.add_tables(scores, 0, codes, _ONLY_LINE, self.starts[k:], self.tables)
        kernels.add_products(scores, 0, binned.coordinates, self.pairs, self.products)
        kernels.add_boxes(scores, binned.cells, self.sides, self.ends, self.boxes)
        return scores


def pair_codes(binned: Binned, columns: Sequence[int], groups: Sequence[Array], out: Array) -> None:
    down = groups[0] * (groups[1].max() + 1)
    kernels.joint_codes(binned.cells[columns[0]], binned.cells[columns[1]], down, groups[1], out)
