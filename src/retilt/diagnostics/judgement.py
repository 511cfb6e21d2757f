"""`result.diagnostics`. Every figure is computed when first asked for."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from retilt.arrays import Array, effective_size, shares
from retilt.diagnostics import findings
from retilt.diagnostics.balance import Compared, balance_table, compared_columns
from retilt.diagnostics.contrast import Contrast
from retilt.diagnostics.measures import pareto_shape
from retilt.diagnostics.targets import targets_table
from retilt.estimates import Estimate
from retilt.runtime import lazy, running
from retilt.weighting import Weighting

R = TypeVar("R")

LEAST_REGION = 0.02
DIFFERENT_SIGMAS = 3.5  # the folds share training rows, which widens the statistic's spread


def threaded(compute: Callable[[Any], R]) -> lazy[R]:
    @wraps(compute)
    def within_run(self: "Diagnostics") -> R:
        with running(self.weighting.study.threads):
            return compute(self)

    return lazy(within_run)


class Diagnostics:
    """Figures that need a data sample are NaN, or None, where the target was not one."""

    def __init__(self, weighting: Weighting) -> None:
        self.weighting, self.study = weighting, weighting.study

    def __repr__(self) -> str:
        return f"Diagnostics(verdict={self.verdict!r}, ess={self.ess:,.1f})"

    @threaded
    def problem(self) -> str | None:
        """Why the weights are unusable, if they are."""
        return findings.overlap_problem(self)

    @threaded
    def reasons(self) -> list[str]:
        """What lowered the verdict, and what to do about it."""
        if self.problem:
            return [self.problem, *self.study.doubts]
        return list(findings.cautions(self))

    @property
    def verdict(self) -> str:
        """One of "good", "caution" and "unusable"."""
        return "unusable" if self.problem else "caution" if self.reasons else "good"

    @property
    def notes(self) -> list[str]:
        """What was assumed, or is worth knowing, and does not lower the verdict."""
        coverage = self.weighting.coverage
        slight = 0 < self.uncovered <= findings.NOTABLE_UNCOVERED
        tail = [f"A sliver of the data is not covered: {self.uncovered_where}."] * slight
        return [*self.study.notes, *(coverage.notes if coverage else ()), *tail]

    @lazy
    def ess(self) -> float:
        """The effective sample size, (sum w)^2 / sum w^2."""
        tally = self.weighting.tally
        return tally.ess if tally else effective_size(self.weighting.weights)

    @lazy
    def ess_share(self) -> float:
        """The effective size, as a share of the starting weights'."""
        tally, start = self.weighting.tally, self.study.reference.weights
        return self.ess / (tally.start_ess if tally else effective_size(start))

    @property
    def design_effect(self) -> float:
        """Kish's: by what factor the unequal weights inflate a mean's variance."""
        tally = self.weighting.tally
        used = tally.used if tally else np.count_nonzero(self.study.reference.weights)
        return used / self.ess if self.ess else np.inf

    @property
    def rows(self) -> int:
        return self.weighting.tally.rows if self.weighting.tally else len(self.study.reference)

    @lazy
    def pareto_k(self) -> float:
        """The shape of the ratios' upper tail."""
        start = self.study.reference.weights
        return pareto_shape(self.weighting.weights[start != 0] / start[start != 0])

    @lazy
    def _beyond(self) -> Array:
        """Data rows that each column's range covers, but no combination in the reference does."""
        coverage = self.weighting.coverage
        assert coverage is not None
        if self.weighting.scores is None:
            return np.zeros(len(coverage.mass), bool)
        beyond = self.contrast_before.beyond & ~coverage.marks()
        # The fringe of a gap that is known already, or of a thinning tail, is no new place.
        return beyond & (coverage.mass @ beyond > max(LEAST_REGION, 3 * coverage.share))

    @lazy
    def uncovered(self) -> float:
        """The share of the data (of its absolute weight) where the reference has no rows."""
        coverage = self.weighting.coverage
        return min(1.0, coverage.share + float(coverage.mass @ self._beyond)) if coverage else 0.0

    @lazy
    def uncovered_where(self) -> str:
        coverage = self.weighting.coverage
        if coverage is None:
            return ""
        places = [coverage.describe()] * bool(coverage.gaps)
        if self._beyond.any():
            region = findings.describe_region(self.study, self._beyond)
            size = f"{coverage.mass @ self._beyond:.1%} of the data"
            places.append(f"the reference has almost no rows where {region} ({size})")
        return "; ".join(places)

    @lazy
    def columns(self) -> list[Compared]:
        return compared_columns(self.study)

    @threaded
    def balance(self) -> pd.DataFrame:
        """One line a number or level: means and distances, before and after, and by chance."""
        if self.study.data is None:
            table, fields = targets_table(self.weighting), list(self.study.schema.values())
        else:
            data = replace(self.study.data, weights=self.weighting.goal)
            table = balance_table(self.columns, data, self.study.reference, self.weighting.weights)
            fields = [column.field for column in self.columns]
        dates = [field.name for field in fields if field.dated]
        return table.assign(dated=table.column.isin(dates) & (table.level == ""))

    @threaded
    def contrast_before(self) -> Contrast:
        study = self.study.reweighted(data=self.weighting.aim)
        if self.weighting.scores is None:
            return Contrast.fresh(study)
        assert study.data is not None
        return Contrast(study.reference, study.data, self.weighting.scores)

    @threaded
    def contrast_after(self) -> Contrast:
        return Contrast.fresh(self.study.reweighted(self.weighting.weights, self.weighting.aim))

    @property
    def auc_before(self) -> float:
        """How well held-out rows can be told apart before weighting; 0.5 is not at all."""
        return np.nan if self.study.data is None else self.contrast_before.auc

    @property
    def auc_after(self) -> float:
        """The same for a fresh classifier after weighting."""
        return np.nan if self.study.data is None else self.contrast_after.auc

    @lazy
    def differs(self) -> bool | None:
        """Do the samples differ before weighting? A test at the 1% level overall."""
        if self.study.data is None:
            return None
        if findings.columns_differ(self.balance, 0.006):
            return True
        return self.contrast_before.sigmas > DIFFERENT_SIGMAS

    @lazy
    def kl(self) -> Estimate:
        """KL(data || reference) in nats; without a data sample, that of the weights themselves."""
        if self.study.data is not None:
            note = "It describes the covered part of the data." * (
                self.uncovered > findings.NOTABLE_UNCOVERED
            )
            return replace(self.contrast_before.kl, note=note)
        reference = self.study.reference
        before, after = shares(reference.weights), shares(self.weighting.weights)
        with np.errstate(divide="ignore", invalid="ignore"):
            log_ratio = np.where(after == 0, 0.0, np.log(after / before))
        value = float(after @ log_ratio)
        pulls = after * (log_ratio - value) - (after - before)
        return Estimate(value, float(np.sqrt(reference.variance(pulls))))

    @lazy
    def _outside(self) -> dict[str, Array]:
        tilt, values = self.weighting.tilt, self.study.reference.values
        if tilt is None or self.weighting.call != "apply":
            return {}
        columns = ((name, seen, values[name]) for name, seen in tilt.seen.items())
        return {n: seen.unseen(v) | (v < seen.low) | (v > seen.high) for n, seen, v in columns}

    @lazy
    def outside(self) -> float:
        """After `apply`: the share of the rows outside the training range of some column."""
        return float(np.any(list(self._outside.values()), axis=0).mean())

    @property
    def outside_columns(self) -> list[str]:
        counts = {name: int(marks.sum()) for name, marks in self._outside.items()}
        return sorted((name for name in counts if counts[name]), key=lambda name: -counts[name])

    @property
    def total_change(self) -> float:
        """After `apply`: the relative change in the total weight, before any rescaling."""
        return self.weighting.mean_ratio - 1
