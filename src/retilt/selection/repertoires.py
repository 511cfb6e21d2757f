"""Fit selection factors, and compare repertoires by them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from retilt import api
from retilt.arrays import shares
from retilt.errors import RetiltError, listed, require_number
from retilt.estimates import Estimate
from retilt.result import Result
from retilt.runtime import lazy
from retilt.selection.factors import factor_chart, factor_table
from retilt.tables.table import as_table
from retilt.tilt import Tilt


class Selection(Result):
    """The usual result, whose `tilt.ratio` is Q."""

    @lazy
    def factors(self) -> pd.DataFrame:
        """One line a position and letter: its share `before` and `after`, and their `log_q`."""
        self._require_usable()
        return factor_table(self._weighting)

    def plot(self) -> Any:
        """An Altair chart of `factors`."""
        return factor_chart(self.factors)


def fit(reference: Any, *, to: Any, sequence: str = "junction_aa", **options: Any) -> Selection:
    """Learn Q from sequences before selection (`reference`) and after it (`to`).

    Each is a table, a path or a plain list of sequences. The options are those of `retilt.fit`;
    `on` names further columns, and defaults to v_call and j_call where both tables have them.
    """
    result = api.fit(reference, to=to, sequence=sequence, **options)
    return Selection(result._weighting, result._output)


def divergence(first: Any, second: Any, **options: Any) -> Estimate:
    """The Jensen-Shannon divergence between two repertoires, in nats: from 0 to log 2.

    It comes from held-out rows, so what the model misses makes it too low, and never too high.
    The options are those of `fit`.
    """
    contrast = fit(first, to=second, **options).diagnostics.contrast_before
    value = variance = 0.0
    sides = (contrast.reference, contrast.data)
    for sign, side, scores in zip((1, -1), sides, contrast.scores):
        mass, gains = shares(side.weights), (np.log(2) - np.logaddexp(0, sign * scores)) / 2
        value += mass @ gains
        variance += side.variance(mass * (gains - mass @ gains))
    # Where the model found nothing, the error is about the least that it could have found.
    floor = sum(1 / len(side) for side in sides) * np.sqrt(len(contrast.reference.values))
    return Estimate(float(value), float(np.sqrt(variance + floor**2)))


def classify(
    rows: Any, models: Mapping[Any, Result | Tilt], *, shares: Mapping[Any, float] | None = None
) -> pd.DataFrame:
    """Each row's probability of each type, from the types' fits to one reference.

    `shares` are the types' proportions among these rows; by default, equal.
    """
    if not isinstance(models, Mapping) or len(models) < 2:
        raise RetiltError("models= needs two fits or more, as in {'CD4': first, 'CD8': second}.")
    prior = dict.fromkeys(models, 1.0) if shares is None else shares
    if set(prior) != set(models):
        raise RetiltError(f"shares= names {listed(prior)}, but the models are {listed(models)}.")
    table = as_table(rows, "the rows to classify")
    odds = {}
    for name, model in models.items():
        require_number(f"shares[{name!r}]", prior[name], 1e-300, 1e300)
        tilt = model.tilt if isinstance(model, Result) else model
        odds[name] = prior[name] * tilt.ratio(table)
    frame = pd.DataFrame(odds, rows.index if isinstance(rows, pd.DataFrame | pd.Series) else None)
    return frame.div(frame.sum(axis=1), axis=0)
