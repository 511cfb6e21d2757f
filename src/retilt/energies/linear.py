"""The energy `Linear`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from retilt.arrays import Array, grouped
from retilt.energies.base import Energy, Fit, Fitted, Job, restore
from retilt.energies.rows import Rows
from retilt.errors import InfeasibleError, RetiltError, listed, require_number
from retilt.features import Cells, Features, resolve
from retilt.methods import Objective
from retilt.observables import Observable, as_observables
from retilt.solvers import newton
from retilt.solvers.design import Blocks


class Linear(Energy):
    """E(x) = sum(theta * g(x)), over these observables, or over ones that it picks itself.

    `penalty` adds penalty * |theta|^2 / 2 to the mean cost, with theta in the observables' units.
    """

    def __init__(
        self, observables: Sequence[str | Observable] | str | None = None, *, penalty: float = 0.0
    ) -> None:
        require_number("penalty", penalty, 0)
        self.observables, self.penalty = as_observables(observables), penalty
        if not self.observables and (observables is not None or penalty):
            raise RetiltError(
                "Linear: name some observables, or write Linear() to have them picked."
            )

    def __repr__(self) -> str:
        return f"Linear({self.observables or ''})"

    @property
    def linear(self) -> bool:
        return True

    @property
    def flexible(self) -> bool:
        return not self.observables

    def named(self) -> list[Observable]:
        return self.observables

    def ridge(self, features: Features, objective: Objective) -> Array:
        return np.r_[0, self.penalty * objective.mass * units(features)[1:] ** 2]

    def fit(self, job: Job) -> Fit:
        if not self.observables:
            from retilt.energies.smooth.search import fit_smooth

            return fit_smooth(job)
        sample, objective = job.sample, job.objective
        features = resolve(self.observables, sample.schema, sample.sides)
        design = Blocks.of(features, sample.sides, sample.sizes)
        if sample.shuffled:
            design = design.take(sample.folds.order)
        problem = newton.Problem(design, objective, job.offset, self.ridge(features, objective))
        state = newton.solve(problem, np.zeros(design.width), 1e-11 * objective.mass)
        missed = np.abs(state.gradient) > 1e-7 * objective.mass
        if missed.any():
            names = [name for name, bad in zip(features.names(sample.schema), missed) if bad]
            raise InfeasibleError(
                f"The fit has no optimum: it runs off along {listed(names[1:] or names)}. The data "
                "may lie outside what weights can reach. Use fewer observables, or a penalty=."
            )
        fitted = FittedLinear.of(features, state.theta, design, np.abs(objective.weights))
        return Fit(fitted, state.scores - job.offset)


def units(features: Features) -> Array:
    """What turns each coefficient of the design into one of the observable as it was named."""
    scales = [1.0, *(line.scale for line in features.lines)]
    return 1 / np.r_[scales, np.ones(features.width - len(scales))]


@dataclass(frozen=True)
class FittedLinear(Fitted):
    kind = "linear"
    features: Features
    coefficients: Array

    @classmethod
    def of(cls, features: Features, theta: Array, design: Blocks, weights: Array) -> "FittedLinear":
        """Move each block's mean into the intercept; a cell without rows gets that mean."""
        theta = theta.copy()
        for codes, span in zip(design.codes, design.spans):
            mass = np.bincount(codes, weights, span.stop - span.start)
            mean = mass @ theta[span] / mass.sum()
            theta[span], theta[0] = np.where(mass > 0, theta[span] - mean, 0), theta[0] + mean
        return cls(features, theta)

    @property
    def intercept(self) -> float:
        """The score where every observable is zero."""
        centres = [line.centre / line.scale for line in self.features.lines]
        return float(self.coefficients[0] - self.coefficients[1 : 1 + len(centres)] @ centres)

    def score(self, rows: Rows) -> Array:
        return Blocks.of(self.features, [rows.values], [len(rows)]).dot(self.coefficients)

    def state(self) -> dict[str, Any]:
        return {**super().state(), "features": self.features.state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "FittedLinear":
        return cls(Features.from_state(state["features"]), state["coefficients"])


@dataclass(frozen=True)
class FittedGroups(Fitted):
    """One part for each group of rows."""

    kind = "groups"
    groups: Cells
    members: Sequence[Fitted]

    def score(self, rows: Rows) -> Array:
        scores = np.zeros(len(rows))
        for code, own in grouped(self.groups.codes(rows.values)).items():
            if code < len(self.members):
                scores[own] = self.members[code].score(rows.take(own))
        return scores

    def state(self) -> dict[str, Any]:
        members = [member.state() for member in self.members]
        return {"kind": self.kind, "groups": vars(self.groups), "members": members}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "FittedGroups":
        return cls(Cells(**state["groups"]), [restore(member) for member in state["members"]])
