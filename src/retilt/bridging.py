"""Telescoping ratios (Rhodes, Xu and Gutmann, 2020): P/Q = P/P1 * P1/P2 * ... * Pk/Q.

A classifier between samples that hardly overlap wins without learning their ratio. So waymarks
are put between them, until each is within a few nats of the next.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from retilt.arrays import Array, spread_rows
from retilt.energies.base import Energy, Job
from retilt.energies.rows import Sample
from retilt.methods import Method, Objective
from retilt.runtime import announce, each
from retilt.solvers import newton
from retilt.solvers.design import Blocks
from retilt.tables.schema import Schema, Values

LONGEST_LINK = 3.0  # nats
MOST_FITS = 24
LEAST_NOISE = 1e-4


@dataclass(frozen=True)
class Link:
    """Between two waymarks. Both arrays have one entry for each row of the data.

    `pulls` is how far the row, through the waymarks made of it, moves the link's normaliser.
    """

    log_ratio: Array
    pulls: Array
    length: float  # the KL divergence of the nearer waymark from the farther


@dataclass(frozen=True)
class Bridge:
    """`waymark(noise)` is the data at 0 and the reference at 1. It is made row by row from the
    data, whole copies one after the other, and never from rows of another of the `clusters`."""

    schema: Schema
    waymark: Callable[[float], Values]
    clusters: Array
    energy: Energy
    seed: int

    def links(self) -> list[Link]:
        """From the reference to the data. A link stays too long only if nothing can shorten it."""
        links: list[Link] = []
        near, far, fits = 0.0, 1.0, 0
        while far > 0:
            near = self._reach(near, far) if fits < MOST_FITS - 1 else 0.0
            announce(f"Fitting link {len(links) + 1}")
            link, fits = self._link(near, far), fits + 1
            if link.length > 1.2 * LONGEST_LINK and fits < MOST_FITS - 1 and far > LEAST_NOISE:
                near = np.sqrt(near * far) if near else far / 5
            else:
                links.append(link)
                near, far = 0.0, near
        return links

    def _numbers(self, values: Values) -> Array:
        """A line of ones, and one for each numeric column."""
        lines = [values[name] for name, field in self.schema.items() if field.levels is None]
        return np.nan_to_num(np.array([np.ones(len(next(iter(values.values())))), *lines]), False)

    def _reach(self, near: float, far: float) -> float:
        """The least noise, from `near` on, that leaves a short link between normal fits."""

        def moments(noise: float) -> Array:
            lines = self._numbers(self.waymark(noise))
            return _moments(lines[:, spread_rows(lines.shape[1], 200 * len(lines) + 5000)])

        precision, log_volume = _inverted(moments(far))

        def too_long(noise: float) -> bool:
            own = moments(noise)
            length = ((precision * own).sum() - len(own) + log_volume - _inverted(own)[1]) / 2
            return bool(length > LONGEST_LINK + len(own) ** 2 / (2 * len(self.clusters)))

        if far <= LEAST_NOISE or not too_long(near):
            return near
        low, high = max(near, far / 100), far
        for _ in range(7):
            middle = np.sqrt(low * high)
            low, high = (middle, high) if too_long(middle) else (low, middle)
        return float(high if high < far else low)

    def _link(self, near: float, far: float) -> Link:
        # The data rides along without weight, so that models of other folds score it.
        sides = [self.waymark(noise) for noise in (far, near, 0.0)[: 3 if near else 2]]
        count = len(self.clusters)
        sizes = [len(next(iter(side.values()))) for side in sides]
        origins = np.arange(sum(sizes)) % count
        sample = Sample(self.schema, sides, self.seed, self.clusters[origins]).shuffle()
        side = sample.arrange(np.repeat(range(len(sides)), sizes))
        objective = Method().objective(side == 1, (side < 2).astype(float))
        neutral = np.full(len(side), objective.neutral_score())
        job = Job(sample, objective, neutral)
        lines = sample.arrange(np.hstack([self._numbers(values) for values in sides]))
        guess = _normal_log_ratio(lines, side, sample.folds.held)
        guess = _calibrated(objective, neutral, guess).scores - neutral
        offset = neutral + guess * job.gains(guess)
        scores = offset + self.energy.fit(Job(sample, objective, offset)).held_out
        found = _calibrated(objective, scores)
        log_ratio = found.scores - neutral
        pulls = np.bincount(origins, sample.restore(found.slope)) / -found.curvature.sum()
        return Link(sample.restore(log_ratio)[-count:], pulls, float(log_ratio[side == 1].mean()))


def _calibrated(objective: Objective, offset: Array, *lines: Array) -> newton.State:
    """The best intercept, and the best multiple of each line."""
    design = Blocks(np.array([np.ones(len(offset)), *lines]))
    problem = newton.Problem(design, objective, offset, np.r_[1e-6, np.ones(len(lines))])
    return newton.solve(problem, np.zeros(design.width), 1e-6)


def _moments(lines: Array) -> Array:
    return lines @ lines.T / max(1, lines.shape[1])


def _inverted(moments: Array) -> tuple[Array, float]:
    """The inverse and the log determinant; columns may be constant, or copies."""
    spreads, axes = np.linalg.eigh(moments)
    spreads = spreads.clip(1e-10)
    return axes / spreads @ axes.T, float(np.log(spreads).sum())


def _normal_log_ratio(lines: Array, side: Array, folds: list[slice]) -> Array:
    """Between normal fits to sides 1 and 0, each row by the other folds' fits.

    It is exact for normal samples, in any number of columns, and costs next to nothing.
    """

    def sums(rows: slice) -> list[Array]:
        return [(own := lines[:, rows][:, side[rows] == k]) @ own.T for k in (0, 1)]

    parts = np.array(each(sums, folds, len(side)))

    def scores(fold: int) -> Array:
        others = parts.sum(axis=0) - parts[fold]
        (far, far_volume), (near, near_volume) = (_inverted(m / m[0, 0]) for m in others)
        own = lines[:, folds[fold]]
        return (np.einsum("ij,ij->j", (far - near) @ own, own) + far_volume - near_volume) / 2

    return np.concatenate(each(scores, range(len(folds)), len(side)))
