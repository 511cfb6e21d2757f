"""Noise-contrastive estimation: the energy that tells the data from draws of a reference."""

from dataclasses import dataclass, replace

import numpy as np

from retilt.arrays import Array, log_mean_exp
from retilt.energies.base import Energy, Fit, Fitted, Job, Sum
from retilt.energies.blend import Blend, Chain, best_shares, default_energy
from retilt.energies.clipped import Clipped
from retilt.energies.linear import Linear
from retilt.energies.mixture.search import Mixtures
from retilt.energies.rows import Rows, Sample
from retilt.energies.surface import Inputs, Surface
from retilt.energies.trees import MOPPING_UP
from retilt.methods import Method
from retilt.runtime import announce, each
from retilt.tables.schema import Schema, Values, take
from retilt.tilt import Seen, Tilt

LOWEST = -10.0
HIGHEST = 7.0  # sampling takes up to exp(this) tries a draw


@dataclass(frozen=True)
class Contrast:
    """The tilt is not normalised yet. `kl` is its gain a row, on rows that it did not train on."""

    tilt: Tilt
    kl: float
    held_back: float  # the share of the data's rows that wanted a ratio above the highest


def contrast(
    schema: Schema,
    draws: Values,
    data: Values,
    weights: Array,
    energy: Energy,
    method: Method,
    seed: int,
    *,
    bounded: bool,
) -> Contrast:
    sample = Sample(schema, [draws, data], seed).shuffle()
    flat = np.ones(sample.sizes[0])
    is_data = sample.arrange(np.repeat([False, True], sample.sizes))
    objective = method.objective(is_data, sample.arrange(np.r_[flat, weights]))
    fit = energy.fit(Job(sample, objective, np.full(len(is_data), objective.neutral_score())))
    fitted, grid, held_back = fit.fitted, sample.binned.grid, 0.0
    noise, own = np.split(sample.restore(fit.held_out), [len(flat)])
    if bounded and not fit.empty:
        top = min(HIGHEST, float(fitted.score(Rows(data, grid)).max()))
        fitted, held_back = Clipped(fitted, LOWEST, top), np.average(own > HIGHEST, weights=weights)
        noise, own = noise.clip(LOWEST, top), own.clip(LOWEST, top)
    kl = np.average(own, weights=weights) - log_mean_exp(noise, flat)
    seen = {name: Seen.of([draws[name], data[name]], flat) for name in schema}
    return Contrast(Tilt(schema, seen, grid, fitted), float(kl), float(held_back))


def over_given(data: Values, weights: Array) -> Energy:
    """The default energy against a reference of the user's."""
    return Blend(Surface(Inputs.fit(data, weights)), default_energy())


def over_mixture(mixtures: Mixtures, data: Values, weights: Array) -> Energy:
    """The default energy against a mixture that was fitted to the same data."""
    repair = _Repair(mixtures, Surface(Inputs.fit(data, weights)), weights)
    return Chain(repair, Linear(), MOPPING_UP)


@dataclass(frozen=True)
class _Repair(Energy):
    """A blend of the mixture as it is, a network on top of it, and a network in its place.

    The last starts from a single component, so it does not have to undo the mixture's bumps,
    while the mixture's draws still serve as noise that is hard to tell from the data.
    """

    mixtures: Mixtures
    surface: Surface
    weights: Array

    def fit(self, job: Job) -> Fit:
        if len(job.sample.folds.held) < 2:
            return Fit.nothing(len(job.offset))
        best, single = self.mixtures.best, self.mixtures.single
        own, other = self._held_out(job.sample)
        starts = [Fit(Sum(), own)]
        if len(best.components) > len(single.components):
            starts.append(Fit(Sum([(1.0, single), (-1.0, best)]), other))
        fits = starts[:1]
        for start in starts:
            more = self.surface.fit(replace(job, offset=job.offset + start.held_out))
            if not more.empty:
                both: Fitted = Sum([(1.0, start.fitted), (1.0, more.fitted)])
                fits.append(Fit(both, start.held_out + more.held_out))
        scores = np.array([fit.held_out for fit in fits])
        found = best_shares(job, scores)
        return Fit(Sum([(float(s), fit.fitted) for s, fit in zip(found, fits)]), found @ scores)

    def _held_out(self, sample: Sample) -> Array:
        """Each mixture's log ratio to the reference, by a fit without the row's fold.

        The reference has seen every row, so it would look better than it is.
        """
        announce("Refitting the mixture, fold by fold")
        data = sample.sides[1]
        pooled = {name: np.concatenate([side[name] for side in sample.sides]) for name in data}

        def scores(held: slice) -> list[Array]:
            rows = sample.folds.order[held]
            kept = np.ones(len(self.weights), bool)
            kept[rows[rows >= sample.sizes[0]] - sample.sizes[0]] = False
            refitted = self.mixtures
            if kept.sum() > 2:
                refitted = refitted.refit(take(data, kept), self.weights[kept])
            values = take(pooled, rows)
            reference = self.mixtures.best.logpdf(values)
            return [m.logpdf(values) - reference for m in (refitted.best, refitted.single)]

        return np.hstack(each(scores, sample.folds.held)).clip(-30, 30)
