"""All that a worker needs to weight any piece of the reference."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from retilt.arrays import Array
from retilt.energies.base import Fitted, Sum
from retilt.energies.rows import Rows
from retilt.errors import RetiltError
from retilt.streaming.census import Plan
from retilt.streaming.drawing import Places
from retilt.streaming.parts import Piece
from retilt.tables.schema import Values
from retilt.tilt import Link, Tilt
from retilt.weighting import Tally


@dataclass(frozen=True)
class Block:
    """Rows' starting weights, their scores so far, and the columns that the last step reads."""

    start: Array
    offset: Array
    values: Values


@dataclass(frozen=True)
class Weigher:
    """A row's score is that of `base`, less `shift`, plus `finish`, which reads `columns`.

    The rows that `base` was trained on move by `patch`, to their out-of-fold scores.
    """

    plan: Plan
    base: Tilt
    columns: Sequence[str] = ()
    trained: Places | None = None
    patch: Array = field(default_factory=lambda: np.zeros(0))
    shift: float = 0.0
    finish: Fitted = field(default_factory=Sum)
    link: Link = field(default_factory=Link)
    mean_weight: float | None = None

    def block(self, piece: Piece) -> Block:
        schema, table = self.base.schema, piece.table
        values = {name: field.read(table) for name, field in schema.items() if table.find(name)}
        offset = np.zeros(len(table))
        if any(self.base.whole.parts()):
            offset = self.base.score(values)
        if self.trained is not None:
            span, rows = self.trained.within(piece)
            offset[rows] += self.patch[span]
        values = {name: values[name] for name in self.columns if name in values}
        for name, own in values.items():
            if schema[name].levels is not None and (own < 0).any():
                raise RetiltError(f"{table.where(name)} has too many levels to match in pieces.")
        return Block(self.plan.start(table), offset, values)

    def finished(self, block: Block) -> Array:
        scores = block.offset - self.shift
        if block.values:
            scores += self.finish.score(Rows(block.values, None))
        return self.link.weights(block.start, scores, self.mean_weight)

    def tally(self, block: Block) -> Tally:
        return Tally.of(block.start, self.finished(block))

    def __call__(self, piece: Piece) -> Array:
        return self.finished(self.block(piece))
