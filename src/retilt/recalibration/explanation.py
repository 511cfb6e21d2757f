"""`explain()` for a recalibration: where the model is wrong."""

import numpy as np
import pandas as pd

from retilt import losses
from retilt.arrays import shares, spread_rows
from retilt.explain.explanation import ROWS, Terms
from retilt.features import cross
from retilt.observables import Observable
from retilt.recalibration.candidates import Candidates
from retilt.recalibration.model import Recalibrator
from retilt.recalibration.reading import Observed
from retilt.runtime import lazy
from retilt.tables.schema import Values, take

CUTS = 40
COLUMNS = ["column", "share", "divergence", "elsewhere", "loss_before", "loss_after"]


class Miscalibration(Terms):
    """The change in a class's logit, as a sum of curves over features, "(logit)" and "(class)"."""

    def __init__(
        self, model: Recalibrator, before: Observed, after: Observed, features: Values
    ) -> None:
        self._model, self._before, self._after, self._features = model, before, after, features
        some = spread_rows(len(before.labels), ROWS // (len(before.classes) - 1))
        rows = Candidates.of(before.chances[some], model.scaling.floor)
        chances = after.chances[some, -rows.each :]
        # A logit matters as far as it can move its probability.
        mass = (before.weights[some, None] * chances * (1 - chances)).ravel() + 1e-300
        super().__init__(model.tilt, rows.values(take(features, some)), shares(mass))

    @lazy
    def subgroups(self) -> pd.DataFrame:
        """For each feature in use, the level or range that needs most correction; worst first.

        `divergence` is the mean KL divergence of the corrected probabilities from the model's, in
        nats, and `elsewhere` the same for all other rows. The log losses are held out.
        """
        before, weights = self._before, shares(self._before.weights)
        rows = Candidates.of(before.chances, self._model.scaling.floor)
        old, new = rows.chances(np.zeros(len(rows.offset))), self._after.chances
        costs = [-np.log(own[np.arange(len(own)), before.labels]) for own in (old, new)]
        lines = np.array([np.ones(len(old)), losses.LOG.divergence(new, old), *costs]) * weights
        found = {}
        for name in self._model.features:
            if not self._influence[name] > 0:
                continue
            names, sums = self._groups(name, lines)
            others = lines.sum(axis=1)[:, None] - sums
            own, other = (part[1:] / part[0].clip(1e-12) for part in (sums, others))
            # Roots, so that a few very wrong rows do not outweigh many that are clearly wrong.
            excess = (np.sqrt(own[0].clip(0)) - np.sqrt(other[0].clip(0))).clip(0)
            contrast = sums[0] * others[0].clip(0) * excess**2
            if contrast[k := int(contrast.argmax())] > 1e-9:
                figures = sums[0, k], own[0, k], other[0, k], *own[1:, k]
                found[names[k]] = (contrast[k], name, *figures)
        table = pd.DataFrame.from_dict(found, orient="index", columns=["contrast", *COLUMNS])
        return table.sort_values("contrast", ascending=False)[COLUMNS].rename_axis("subgroup")

    def _groups(self, name: str, lines: np.ndarray) -> tuple[list[str], np.ndarray]:
        """Each level, or each run of bins, with its sums of `lines`."""
        field = self.tilt.schema[name]
        cells = cross(Observable("bins", (name,), CUTS), self.tilt.schema, [self._features])
        keys, labels, edges = cells.keys(self._features), cells.labels[0], cells.edges[0]
        sums = np.array([np.bincount(keys, line, len(labels)) for line in lines])
        if edges is None:
            return [f"{name} = {level}" for level in labels], sums
        first, last = np.triu_indices(len(labels) - 1)
        running = np.cumsum(sums, axis=1)

        def words(low: int, high: int) -> str:
            if low == high and not labels[low + 1].startswith("("):
                return f"{name} = {labels[low + 1]}"
            if high == len(edges):
                return f"{name} > {field.show(edges[low - 1])}" if low else f"{name} is present"
            above = f"{field.show(edges[low - 1])} < " if low else ""
            return f"{above}{name} <= {field.show(edges[high])}"

        names = [f"{name} = {labels[0]}", *map(words, first.tolist(), last.tolist())]
        return names, np.column_stack([sums[:, 0], running[:, last + 1] - running[:, first]])

    def __repr__(self) -> str:
        terms = super().__repr__()
        if self.subgroups.empty:
            return "No subgroup needs a correction of its own.\n" * bool(self._features) + terms
        name, worst = self.subgroups.index[0], self.subgroups.iloc[0]
        return (
            f"The model is most wrong where {name} ({worst.share:.0%} of the rows): its log loss "
            f"there goes from {worst.loss_before:.3f} to {worst.loss_after:.3f}.\n{terms}"
        )
