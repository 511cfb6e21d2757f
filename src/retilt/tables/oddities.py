"""Rows that a person reads as no data, and that would be weighted like any other."""

import re

import numpy as np
import pyarrow as pa

from retilt.errors import RetiltError
from retilt.tables import text

_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|totale|totaal|suma)\W*")


def refuse_units(cells: pa.Table, name: str) -> None:
    """A first row with no number, and words of its own above two columns of numbers."""
    head = [column[:200].combine_chunks() for column in cells.columns if column.type == pa.string()]
    if len(cells) < 5 or len(head) < 2:
        return
    first = [column[0].as_py().strip() for column in head]
    is_word = text.strays(pa.array(first)) | np.array([cell == "-" for cell in first])
    if any(re.search(r"\d", cell) for cell, word in zip(first, is_word) if not word):
        return
    units = []
    for column, cell, word in zip(head, first, is_word):
        # Survey tools put two more rows under the header.
        if word and cell not in column[1:].to_pylist() and not text.strays(column[2:]).any():
            units += [cell] * any(re.search(r"\d", below) for below in column[2:].to_pylist())
    if len(units) >= 2:
        raise RetiltError(
            f"In {name}, row 1 below the header holds units or a second header ({units[0]!r}, "
            f"{units[1]!r}) above columns of numbers. Remove that row."
        )


def refuse_total(cells: pa.Table, name: str, mark: str | None) -> None:
    """A last row that says Total, and holds the sum of the rows above it."""
    last = [str(column[-1].as_py()) for column in cells.columns] if len(cells) > 2 else []
    word = next((cell for cell in last if _TOTAL.fullmatch(text.fold(cell))), None)
    for column in cells.columns if word else ():
        spelled = column.cast(pa.string()).fill_null("").combine_chunks()
        values = text.numbers(spelled, name, mark if column.type == pa.string() else ".")
        if (
            values is not None
            and values[-1]
            and np.isclose(np.nansum(values[:-1]), values[-1], 1e-3)
        ):
            raise RetiltError(
                f"In {name}, the last row ({word!r}) holds the totals of the others. Remove it."
            )
