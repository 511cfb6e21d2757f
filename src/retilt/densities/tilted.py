"""A source of draws times a ratio: how it is normalised, and how it is drawn from."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from retilt.arrays import Array, effective_size, log_mean_exp, shares
from retilt.errors import OverlapError
from retilt.estimates import Estimate
from retilt.runtime import announce
from retilt.tables.schema import Values, take
from retilt.tilt import Tilt

BATCH = 65_536
MOST_BATCHES = 16
LEAST_ESS = 100
SPILL = 2e-4  # the share of the mass that may lie above the sampler's envelope


class Source(Protocol):
    def draw(self, count: int, rng: np.random.Generator) -> Values: ...

    def logpdf(self, values: Values) -> Array: ...


@dataclass(frozen=True)
class Tilted:
    """`base` times the ratio of `tilt`, wherever `support` has any density."""

    base: Source
    tilt: Tilt
    support: Source | None = None
    log_envelope: float = 0.0
    se: float = 0.0
    ess: float = np.inf
    draws: int = 0

    @property
    def log_z(self) -> Estimate:
        return Estimate(self.tilt.log_z, self.se)

    def log_ratio(self, values: Values) -> Array:
        scores = self.tilt.score(values)
        if self.support is None:
            return scores
        return np.where(self.support.logpdf(values) > -np.inf, scores, -np.inf)

    def logpdf(self, values: Values) -> Array:
        return self.base.logpdf(values) + self.log_ratio(values)

    def normalised(self, precision: float, rng: np.random.Generator) -> "Tilted":
        """By fresh draws of the base, until the error of log Z is under `precision`."""
        announce("Normalising")
        scores, se = np.zeros(0), np.inf
        for _ in range(MOST_BATCHES):
            scores = np.r_[scores, self.log_ratio(self.base.draw(BATCH, rng))]
            ratios = np.exp(scores - max(scores.max(), -1e300))
            ess = effective_size(ratios)
            if ess and (se := np.sqrt(max(0.0, 1 / ess - 1 / len(scores)))) <= precision:
                break
        if ess < LEAST_ESS:
            raise OverlapError(
                f"Of {len(scores):,} draws of the reference, about {ess:.0f} carry the density, "
                "too few to normalise it. Give a reference nearer the data, or leave out energy=."
            )
        shift = log_mean_exp(scores, np.ones(len(scores)))
        ranked = np.sort(ratios)[::-1]
        above = np.cumsum(shares(ranked)) - shares(ranked) * np.arange(1, len(ranked) + 1)
        envelope = np.log(ranked[np.searchsorted(above, SPILL) - 1]) + scores.max() - shift
        tilt = replace(self.tilt, shift=self.tilt.shift + shift)
        return Tilted(self.base, tilt, self.support, float(envelope), float(se), ess, len(scores))

    def draw(self, count: int, rng: np.random.Generator) -> Values:
        """By rejection, so that draws are independent and none repeats."""
        parts: list[Values] = []
        lacking = count
        while lacking > 0 or not parts:
            tried = self.base.draw(
                min(BATCH, int(1.1 * lacking * np.exp(self.log_envelope)) + 16), rng
            )
            scores = self.log_ratio(tried) - self.log_envelope
            kept = np.flatnonzero(scores > -rng.exponential(size=len(scores)))[:lacking]
            parts.append(take(tried, kept))
            lacking -= len(kept)
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
