"""`result.explain()`."""

from typing import Any

import numpy as np
import pandas as pd

from retilt.arrays import Array, generator, shares, spread_rows
from retilt.errors import RetiltError, listed
from retilt.explain.coefficients import coefficient_table
from retilt.explain.curves import part_chart, part_frame
from retilt.explain.surrogate import Part, decompose
from retilt.runtime import lazy
from retilt.tables.schema import Values, take
from retilt.tables.tensors import TENSOR
from retilt.tilt import Tilt
from retilt.weighting import Weighting

ROWS = 20_000
SHUFFLED_ROWS = 1_000
LOWEST_SCORE = -12.0  # a ratio of zero must not take all the credit
REST = "(rest)"


class Terms:
    """A tilt's log ratio on some rows, as a sum of curves: one for each column and strong pair.

    A term's share is of the log ratio's variance under `mass`. `(rest)` is what needs three
    columns or more at once, or finer bins.
    """

    def __init__(self, tilt: Tilt, values: Values, mass: Array) -> None:
        self.tilt, self._values, self._mass = tilt, values, mass
        self._scores = self._score(values)
        self._influence = self._shuffled()
        self._parts = decompose(tilt.schema, values, self._scores, mass, self._influence)

    def _score(self, values: dict[str, Array]) -> Array:
        """The log ratio; under a linear link, the ratio less 1."""
        scores, link = self.tilt.score(values), self.tilt.link
        return link.ratio(scores) - 1 if link.linear else link.log_ratio(scores).clip(LOWEST_SCORE)

    def _shuffled(self) -> dict[str, float]:
        """How much shuffling each column changes the score: zero if the model ignores it."""
        if TENSOR in self._values:  # the model reads no column, but any may describe it
            return dict.fromkeys(self.tilt.schema, float(np.ptp(self._scores)))
        rows = spread_rows(len(self._scores), SHUFFLED_ROWS)
        some, other = take(self._values, rows), generator().permutation(len(rows))
        base, names = self._score(some), self.tilt.schema
        changes = {name: self._score({**some, name: some[name][other]}) - base for name in names}
        return {name: float(self._mass[rows] @ change**2) for name, change in changes.items()}

    @lazy
    def table(self) -> pd.DataFrame:
        """One line a term, largest first: its `columns` and its `share` of the difference."""
        centred = self._scores - self._mass @ self._scores
        pulls = self._mass * centred / (self._mass @ centred**2 or 1.0)
        lines = [
            (_name(p), tuple(p.cells.columns), max(0.0, pulls @ p.of(self._values)))
            for p in self._parts
        ]
        total = sum(line[2] for line in lines)
        lines = [(name, columns, share / max(1.0, total)) for name, columns, share in lines]
        lines.sort(key=lambda line: -line[2])
        lines += [(REST, (), max(0.0, 1 - total))] * bool(lines)
        return pd.DataFrame(lines, columns=["term", "columns", "share"]).set_index("term")

    @lazy
    def columns(self) -> pd.Series:
        """Each column's share: its own, half of each of its pairs', and its part of the rest."""
        influence = pd.Series(self._influence)
        totals = influence / (influence.sum() or 1.0) * self.table.share.get(REST, 0.0)
        for names, share in zip(self.table["columns"], self.table.share):
            totals[list(names)] += share / max(1, len(names))
        return (
            totals.sort_values(ascending=False, kind="stable").rename("share").rename_axis("column")
        )

    @property
    def pairs(self) -> pd.DataFrame:
        return self.table[self.table["columns"].map(len) == 2]

    def _part(self, columns: tuple[str, ...]) -> Part:
        for part in self._parts:
            if sorted(part.cells.columns) == sorted(columns) or (_name(part),) == columns:
                return part
        raise RetiltError(
            f"There is no term for {listed(columns)}. The terms are {listed(self.table.index)}."
        )

    def curve(self, *columns: str) -> pd.DataFrame:
        """A column's or a pair's part of the log ratio, for each of its bins or levels."""
        return part_frame(self._part(columns), self.tilt.schema, self._values, self._mass)

    def spec(self, *columns: str) -> dict[str, Any]:
        """That curve as a Vega-Lite chart."""
        return part_chart(
            self.curve(*columns), [self.tilt.schema[c] for c in self._part(columns).cells.columns]
        )

    def chart(self, *columns: str) -> Any:
        """An Altair chart of one term, or of the six largest."""
        import altair

        terms = [columns] if columns else [names for names in self.table["columns"][:6] if names]
        charts = [altair.Chart.from_dict(self.spec(*names)) for names in terms]
        return (
            charts[0]
            if columns
            else altair.concat(*charts, columns=3).resolve_scale(color="independent")
        )

    def __repr__(self) -> str:
        if self.table.empty:
            return "The fit found no difference to explain."
        shown = self.table[self.table.share >= 0.005].share
        return "Share of the difference\n" + shown.to_string(
            float_format="{:.1%}".format, header=False
        )


class Explanation(Terms):
    """A result's terms, over the reference's rows weighted halfway between the two samples."""

    def __init__(self, weighting: Weighting) -> None:
        if weighting.tilt is None:
            raise RetiltError("check() fits nothing to explain. Run fit() on the weighted samples.")
        self.weighting, reference = weighting, weighting.study.reference
        rows = spread_rows(len(reference), ROWS)
        before, after = (np.abs(w[rows]) + 1e-300 for w in (reference.weights, weighting.weights))
        # The harmonic mean is where both samples have rows, and keeps single weights from ruling.
        mass = shares(1 / (1 / shares(before) + 1 / shares(after)))
        super().__init__(weighting.tilt, take(reference.values, rows), mass)

    @lazy
    def coefficients(self) -> pd.DataFrame | None:
        """For a `Linear` energy on named observables: theta, where E = sum(theta * g), and its
        standard error. A level's theta is relative to the mean over levels."""
        return coefficient_table(self.weighting)

    def row(self, position: int) -> pd.Series:
        """What made one reference row's weight: terms that add up to its log ratio."""
        values = self.weighting.study.reference.values
        if not -len(self.weighting.weights) <= position < len(self.weighting.weights):
            raise RetiltError(
                f"position={position}: the reference has {len(self.weighting.weights):,} rows."
            )
        own = take(values, np.array([position]))
        terms = pd.Series({_name(part): part.of(own)[0] for part in self._parts}, dtype=float)
        terms = terms.sort_values(key=np.abs, ascending=False)
        terms["(average)"] = self._mass @ self._scores
        terms[REST] = self._score(own)[0] - terms.sum()
        return terms.rename("log_ratio")


def _name(part: Part) -> str:
    return " × ".join(part.cells.columns)
