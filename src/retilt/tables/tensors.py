"""Images and sequences: each row is an array, which only `Torch` reads.

The table's columns are a few summaries of each row. They serve the folds and the diagnostics.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from retilt.arrays import Array
from retilt.errors import RetiltError
from retilt.tables.schema import MAX_COLUMNS, Schema
from retilt.tables.table import Table, as_table

TENSOR = "(tensor)"  # among a side's values, beside the schema's columns
PARTS = 8
SUMMARIES = ["(mean)", "(spread)", "(roughness)", *(f"(eighth {k + 1})" for k in range(PARTS))]
CHUNK_NUMBERS = 1 << 21


class TensorTable(Table):
    def __init__(self, tensor: Array, role: str) -> None:
        if tensor.dtype.kind not in "fiub" or not prod(tensor.shape[1:]):
            raise RetiltError(
                f"In {role}, the rows have shape {tensor.shape[1:]} and hold {tensor.dtype}. "
                "Images and sequences must hold numbers; give tokens as whole numbers."
            )
        lines = np.empty((len(tensor), len(SUMMARIES)))
        step = 1 + CHUNK_NUMBERS // prod(tensor.shape[1:])
        for start in range(0, len(tensor), step):
            some = tensor[start : start + step]
            flat = some.reshape(len(some), -1).astype(float)
            if (bad := ~np.isfinite(flat).all(axis=1)).any():
                raise RetiltError(
                    f"In {role}, {self.row(start + int(bad.argmax()))} has a missing or infinite "
                    "value. Fill it in: an image or a sequence can have none."
                )
            lines[start : start + step] = _summaries(flat)
        super().__init__(pd.DataFrame(lines, columns=SUMMARIES), role)
        self.tensor = tensor

    @property
    def carried(self) -> dict[str, Any]:
        return {TENSOR: self.tensor}


def _summaries(flat: Array) -> Array:
    width = flat.shape[1]
    roughness = np.abs(np.diff(flat)).sum(axis=1) / max(1, width - 1)
    parts = [flat[:, k * width // PARTS : -(-(k + 1) * width // PARTS)] for k in range(PARTS)]
    means = [part.mean(axis=1) for part in parts]
    return np.column_stack([flat.mean(axis=1), flat.std(axis=1), roughness, *means])


def as_rows(source: Any, role: str, *, tensors: bool) -> Table:
    """A table; or a tensor, from an array with more axes or columns than a table can have."""
    if hasattr(source, "detach"):  # PyTorch's, on any device
        source = source.detach().cpu()
        source = (source.float() if "bfloat" in str(source.dtype) else source).numpy()
    if isinstance(source, list | tuple) and source and getattr(source[0], "ndim", 0) > 1:
        if len(shapes := {tuple(np.shape(row)) for row in source}) > 1:
            raise RetiltError(
                f"In {role}, the rows have different shapes, such as {min(shapes)} and "
                f"{max(shapes)}. Pad or resize them to one."
            )
        source = np.stack(source)
    if isinstance(source, np.ndarray) and source.ndim > 1:
        if tensors and (source.ndim > 2 or source.shape[1] > MAX_COLUMNS):
            return TensorTable(source, role)
        if source.ndim > 2:
            raise RetiltError(
                f"In {role}, each row is an array of shape {source.shape[1:]}, which only "
                "energy=Torch(module) reads. Use that, or reshape to one line a row."
            )
    return as_table(source, role)


def require_alike(tables: Sequence[Table]) -> None:
    own, other = (t.tensor.shape[1:] if isinstance(t, TensorTable) else "table" for t in tables)
    if own != other:
        raise RetiltError(
            f"The reference's rows have the shape {own}, but the data's {other}. Give both as "
            "arrays of one shape, with the rows along the first axis."
        )


def of_tensors(schema: Schema) -> bool:
    return SUMMARIES[0] in schema
