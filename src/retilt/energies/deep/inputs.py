"""From columns, or a tensor, to the array that a module reads."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from retilt.arrays import Array, spread_rows
from retilt.errors import RetiltError, listed
from retilt.tables.schema import Schema, Values
from retilt.tables.tensors import TENSOR

FORMS = ("auto", "scaled", "raw", "tokens")
MOST_NUMBERS = 500_000_000  # of a table, once its categories are flags
SAMPLE_NUMBERS = 2_000_000


@dataclass(frozen=True)
class Inputs:
    """A row as the module sees it, of this `shape`: a tensor, or a table's `columns` in order.

    A column is (name, centre, scale, flags). A number gives itself, and with flags [0] a flag for
    missing; a category has no scale, and gives a flag for each code in flags.
    """

    form: str
    shape: Sequence[int]
    columns: Sequence[tuple[str, float, float | None, Sequence[int]]] = ()
    centre: float = 0.0
    scale: float = 1.0

    @classmethod
    def of(cls, schema: Schema, sides: Sequence[Values], form: str) -> "Inputs":
        if TENSOR in sides[0]:
            shape = sides[0][TENSOR].shape[1:]
            most = 1 + SAMPLE_NUMBERS // prod(shape)
            some = np.concatenate([s[TENSOR][spread_rows(len(s[TENSOR]), most)] for s in sides])
            return cls(form, shape, (), *_moments(some, form))
        columns: list[tuple[str, float, float | None, Sequence[int]]] = []
        for name in sorted(schema, key=_natural):
            values = np.concatenate([side[name] for side in sides])
            if schema[name].levels is None:
                gaps = np.isnan(values)
                flags = [0] * bool(gaps.any() and form != "tokens")
                columns.append((name, *_moments(values[~gaps], form), flags))
            elif form == "tokens":
                raise RetiltError(
                    f"Column {name!r} is a category, but the module reads tokens. Give each token "
                    "as its number in your vocabulary, or pass inputs='scaled' for one-hot flags."
                )
            else:
                columns.append((name, 0.0, None, np.unique(values).tolist()))
        width = sum((scale is not None) + len(flags) for _, _, scale, flags in columns)
        if width * len(values) > MOST_NUMBERS:
            raise RetiltError(
                f"Torch would read {len(values):,} rows of {width:,} inputs; the limit is "
                f"{MOST_NUMBERS:,} numbers. Merge rare levels, or use fewer rows or columns."
            )
        return cls(form, (width,), columns)

    def gather(self, values: Values) -> Array:
        """One line a row. A tensor stays in its own type, and is scaled batch by batch."""
        if not self.columns:
            lines = values.get(TENSOR)
            if lines is None or lines.shape[1:] != tuple(self.shape):
                raise RetiltError(
                    f"The rows have the shape {'table' if lines is None else lines.shape[1:]}, but "
                    f"the fit's had {tuple(self.shape)}. Put the rows along the first axis."
                )
        else:
            parts = []
            for name, centre, scale, flags in self.columns:
                own = values[name]
                if scale is None:
                    parts += [own == code for code in flags]
                else:
                    gaps = np.isnan(own) & (self.form != "tokens")
                    parts += [np.where(gaps, 0, (own - centre) / scale), *[gaps] * len(flags)]
            lines = np.stack(parts, axis=1, dtype=np.float32 if self.form == "scaled" else float)
        if self.form == "tokens" and (bad := ~((lines >= 0) & (lines % 1 == 0))).any():
            raise RetiltError(
                f"The module reads tokens, but a row has {lines[bad][0]}. Give whole numbers from "
                "0, pad with a token of your own, or pass inputs='scaled'."
            )
        return lines

    def describe(self) -> str:
        kind = "integers" if self.form == "tokens" else "floats"
        names = [
            name + f" (+{len(flags)} flags)" * bool(flags) for name, _, _, flags in self.columns
        ]
        source = f", from {listed(names)}" * bool(names)
        return f"{kind} of shape (rows, {', '.join(map(str, self.shape))}){source}"


def _moments(values: Array, form: str) -> tuple[float, float]:
    if form != "scaled" or not values.size:
        return 0.0, 1.0
    return float(values.mean(dtype=float)), float(values.std(dtype=float)) or 1.0


def _natural(name: str) -> list[str | int]:
    """So that an array's x10 comes after its x9."""
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"(\d+)", name))]
