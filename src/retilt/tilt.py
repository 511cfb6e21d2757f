"""The fitted function. It holds no training rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from retilt import storage
from retilt.arrays import Array, is_missing, shares, spread_rows
from retilt.energies.base import Fitted, Sum, restore
from retilt.energies.grid import Axis
from retilt.energies.linear import FittedLinear
from retilt.energies.rows import Grid, Rows
from retilt.errors import RetiltError, listed, warn
from retilt.runtime import SMALL_ROWS, Progress, over_partitions, running
from retilt.tables.columns import UNKNOWN, find_levels
from retilt.tables.schema import Field, Schema, Values, take
from retilt.tables.sequences import LETTERS, Spelling
from retilt.tables.table import Table
from retilt.tables.tensors import as_rows, of_tensors

if TYPE_CHECKING:
    from retilt.result import Result

STAND_INS = 32


@dataclass(frozen=True)
class Seen:
    """What training saw of a column, and values to average over in place of one it did not."""

    low: float
    high: float
    missing: bool
    stand_ins: Array
    shares: Array

    @classmethod
    def of(cls, sides: Sequence[Array], weights: Array) -> "Seen":
        rows = spread_rows(len(weights), 4096)
        some, mass = sides[0][rows], np.abs(weights[rows]) + 1e-300
        low = float(np.fmin.reduce([np.fmin.reduce(side) for side in sides]))
        high = float(np.fmax.reduce([np.fmax.reduce(side) for side in sides]))
        distinct, inverse = np.unique(some, return_inverse=True)
        mass = shares(np.bincount(inverse, mass))
        if len(distinct) > STAND_INS:
            picked = np.searchsorted(np.cumsum(mass), (np.arange(STAND_INS) + 0.5) / STAND_INS)
            distinct, mass = distinct[picked], np.full(STAND_INS, 1 / STAND_INS)
        return cls(low, high, any(is_missing(side).any() for side in sides), distinct, mass)

    def unseen(self, values: Array) -> Array:
        never = np.zeros(len(values), bool) if self.missing else is_missing(values)
        return never if values.dtype.kind == "f" else never | (values == UNKNOWN)


@dataclass(frozen=True)
class Link:
    """From score to ratio: exp(score), or 1 + score if `linear`, within the bounds.

    `cap` limits final weights, in multiples of the mean; a score of -inf is a ratio of 0.
    """

    linear: bool = False
    low: float = -np.inf
    high: float = np.inf
    cap: float | None = None

    def ratio(self, scores: Array) -> Array:
        free = 1 + scores if self.linear else np.exp(np.minimum(scores, 700))
        return np.where(scores == -np.inf, 0.0, free.clip(self.low, self.high))

    def log_ratio(self, scores: Array) -> Array:
        if not self.linear and self.low <= 0 and self.high == np.inf:
            return scores
        ratios = self.ratio(scores)
        if (ratios < 0).any():
            raise RetiltError(
                f"{(ratios < 0).sum():,} rows have a negative ratio, which has no log. Use "
                "tilt.ratio, or fit with loss='log'."
            )
        with np.errstate(divide="ignore"):
            return np.log(ratios)

    def weights(self, start: Array, scores: Array, mean: float | None = None) -> Array:
        """`mean` is the whole sample's mean starting weight, where these are only some rows."""
        weights = start * self.ratio(scores)
        if self.cap is None:
            return weights
        limit = self.cap * (mean or start.sum() / np.count_nonzero(start))
        return weights.clip(-limit, limit)


@dataclass(frozen=True, repr=False)
class Tilt:
    """P(x) / P0(x) = exp(-energy(x) - log_z). A row's value never depends on its batch.

    The score is `fitted` - `shift` + `finish`, the step that hits exact targets. A replicate
    (scale, part) has the score scale * (`fitted` - `shift`) + part.
    """

    schema: Schema
    seen: dict[str, Seen]
    grid: Grid | None
    fitted: Fitted
    finish: Fitted = field(default_factory=Sum)
    link: Link = field(default_factory=Link)
    shift: float = 0.0
    replicates: Sequence[tuple[float, Fitted]] = ()
    problem: str | None = None  # why no weights could do the job
    array_width: int | None = None  # if it was fitted to arrays, whose columns have no names
    spelling: Spelling | None = None  # if it was fitted to sequences

    def __repr__(self) -> str:
        return f"Tilt(columns={self.columns}, log_z={self.log_z:.6g})"

    @property
    def columns(self) -> list[str]:
        return list(self.schema)

    @property
    def whole(self) -> Fitted:
        return Sum([(1.0, self.fitted), (1.0, self.finish)])

    @property
    def log_z(self) -> float:
        """With this, a linear energy is sum(theta * g) and has no constant."""
        linear = [(s, part) for s, part in self.whole.parts() if isinstance(part, FittedLinear)]
        return self.shift - sum(share * part.intercept for share, part in linear)

    def energy(self, rows: Any) -> Array:
        return -self._scores(rows) - self.log_z

    def log_ratio(self, rows: Any) -> Array:
        return self.link.log_ratio(self._scores(rows))

    def ratio(self, rows: Any) -> Array:
        return self.link.ratio(self._scores(rows))

    def apply(
        self,
        rows: Any,
        *,
        weights: Any = None,
        clusters: Any = None,
        strata: Any = None,
        total: float | str | None = None,
        threads: int | None = None,
        memory: float | str | None = None,
        progress: Progress = None,
    ) -> "Result":
        """A result for new rows: their weights times the ratio, rescaled only to a `total`."""
        from retilt.api import apply

        return apply(self, rows, weights, clusters, strata, total, threads, memory, progress)

    def _scores(self, rows: Any) -> Array:
        table = as_rows(rows, "the rows to score", tensors=of_tensors(self.schema))
        table = self.spelling.view(table) if self.spelling else table
        values = self.read(table)
        for message in self.novelties(table, values):
            warn(message)
        return self.score(values)

    def read(self, table: Table) -> Values:
        if of_tensors(self.schema) and not table.carried:
            raise RetiltError(
                f"The fit was on images or sequences, so give {table.role} as an array of the same "
                "shape, with the rows along the first axis."
            )
        if not table.named and self.array_width not in (None, len(table.names)):
            raise RetiltError(
                f"The array has {len(table.names)} columns, but the fit's had {self.array_width}. "
                "An array's columns go by position, so they must agree."
            )
        return {name: column.read(table) for name, column in self.schema.items()} | table.carried

    def novelties(self, table: Table, values: Values) -> list[str]:
        """Words for the values that training never saw."""
        messages = list(table.remarks)
        for name, column in self.schema.items():
            if count := int(self.seen[name].unseen(values[name]).sum()):
                what = "a missing value"
                if column.levels is not None and (values[name] == UNKNOWN).any():
                    own = table.category(name).levels
                    codes = find_levels(own, column.levels)
                    what = listed([level for level, code in zip(own, codes) if code == UNKNOWN])
                messages.append(
                    f"In column {name!r}, {count:,} row(s) have what the fit never saw: {what}. "
                    "It counts as no evidence either way."
                )
        return messages

    def score(self, values: Values) -> Array:
        """The shifted scores of values as `read` returns them."""
        rows = len(next(iter(values.values())))
        if rows < SMALL_ROWS // 16:
            return self._averaged(values, 0) if rows else np.zeros(0)
        with running():
            return np.concatenate(
                over_partitions(lambda part: self._averaged(take(values, part), 0), rows, 16_384)
            )

    def _averaged(self, values: Values, depth: int) -> Array:
        """An unseen value is no evidence: average the ratio over the column's stand-ins."""
        for name, seen in self.seen.items():
            if (unseen := seen.unseen(values[name])).any():
                break
        else:
            scores = self.whole.score(Rows(values, self.grid)).astype(float) - self.shift
            if self.spelling:
                scores[values[LETTERS].lengths == 0] = -np.inf  # type: ignore[attr-defined]
            return scores
        scores = np.empty(len(unseen))
        if not unseen.all():
            scores[~unseen] = self._averaged(take(values, ~unseen), depth)
        # A row with many unseen values must not multiply the work without end.
        used = slice(None) if depth < 2 else np.argsort(seen.shares)[[len(seen.shares) // 2]]
        others, count = take(values, unseen), int(unseen.sum())
        tried = np.array(
            [
                self._averaged({**others, name: np.full(count, x)}, depth + 1)
                for x in seen.stand_ins[used]
            ]
        )
        mean = shares(seen.shares[used]) @ replace(self.link, low=-np.inf, high=np.inf).ratio(tried)
        with np.errstate(divide="ignore"):
            scores[unseen] = mean - 1 if self.link.linear else np.log(mean)
        return scores

    def replicate_scores(self, values: Values) -> list[Array]:
        base = replace(self, finish=Sum()).score(values)
        return [
            scale * base + replace(self, fitted=Sum(), finish=part, shift=0.0).score(values)
            for scale, part in self.replicates
        ]

    def save(self, path: storage.FilePath) -> None:
        state = {
            "schema": [vars(column) for column in self.schema.values()],
            "seen": [vars(self.seen[name]) for name in self.schema],
            "grid": self.grid and [axis.state() for axis in self.grid.axes],
            "fitted": self.fitted.state(),
            "finish": self.finish.state(),
            "link": vars(self.link),
            "shift": self.shift,
            "replicates": [[scale, part.state()] for scale, part in self.replicates],
            "problem": self.problem,
            "array_width": self.array_width,
            "spelling": self.spelling and vars(self.spelling),
        }
        storage.write_model(path, state)


def load(path: storage.FilePath, *, module: Any = None) -> Tilt:
    """Open a saved tilt. No code in the file can run. `module` takes a `Torch` energy's weights."""
    tilt = _read(path)
    for _, part in tilt.fitted.parts():
        part.use_module(module)
    return tilt


def _read(path: storage.FilePath) -> Tilt:
    with storage.reading_model(path) as state:
        if "posterior" in state:
            raise RetiltError(f"{path} holds a posterior. Open it with retilt.inference.load.")
        fields = [Field(**column) for column in state["schema"]]
        schema = {
            f.name: f if f.levels is None else replace(f, levels=tuple(f.levels)) for f in fields
        }
        return Tilt(
            schema,
            {name: Seen(**seen) for name, seen in zip(schema, state["seen"], strict=True)},
            state["grid"] and Grid([Axis(**axis) for axis in state["grid"]]),
            restore(state["fitted"]),
            restore(state["finish"]),
            Link(**state["link"]),
            float(state["shift"]),
            [(float(scale), restore(part)) for scale, part in state["replicates"]],
            state["problem"],
            state["array_width"],
            state["spelling"] and Spelling(**state["spelling"]),
        )
