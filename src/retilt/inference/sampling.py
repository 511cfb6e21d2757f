"""Draws from a tilted density, by tempering from its reference (sequential Monte Carlo).

Resampling alone would repeat a few draws where the tilt is strong. So the tilt is switched on in
stages, and after each the particles take Metropolis steps.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import gammaln

from retilt.arrays import Array, effective_size
from retilt.errors import RetiltError, warn
from retilt.inference.mixture import softmax

MOST_STAGES = 100
MOST_STEPS = 40
FREEDOM = 12  # of the clusters' Student densities, whose tails reach a little further


class Density(Protocol):
    def draw(self, count: int, rng: np.random.Generator) -> Array: ...

    def log_density(self, z: Array) -> Array: ...


class Clusters:
    """A mixture fitted to the particles, to propose jumps of any length and between modes."""

    def __init__(self, z: Array, rng: np.random.Generator) -> None:
        z = z[rng.permutation(len(z))[:4_000]]
        count = int(np.clip(len(z) // (50 * z.shape[1]), 1, 16))
        whole = np.atleast_2d(np.cov(z.T))
        whole += np.diag(1e-9 * np.diag(whole) + 1e-18)
        self.shares, self.means = np.full(count, 1 / count), z[:count]
        self.roots = np.repeat(np.linalg.cholesky(whole / 4)[None], count, axis=0)
        for _ in range(10):
            belonging = softmax(self._log_parts(z))[0]
            sizes = belonging.sum(axis=1)
            self.shares, self.means = sizes / len(z), belonging @ z / sizes[:, None]
            gaps = z - self.means[:, None]
            spreads = (gaps.mT * belonging[:, None]) @ gaps + whole / 100
            self.roots = np.linalg.cholesky(spreads / (sizes[:, None, None] + 0.01))

    def _log_parts(self, z: Array) -> Array:
        size = z.shape[1]
        gaps = np.linalg.inv(self.roots) @ (z.T - self.means[:, :, None])
        heights = np.log(self.shares) - np.log(np.linalg.diagonal(self.roots)).sum(axis=1)
        heights += gammaln((FREEDOM + size) / 2) - gammaln(FREEDOM / 2)
        heights -= size / 2 * np.log(FREEDOM * np.pi)
        return heights[:, None] - (FREEDOM + size) / 2 * np.log1p((gaps**2).sum(axis=1) / FREEDOM)

    def log_density(self, z: Array) -> Array:
        return softmax(self._log_parts(z))[1]

    def spread(self, picked: Array, rng: np.random.Generator) -> Array:
        noise = rng.normal(size=(len(picked), self.means.shape[1], 1))
        return (self.roots[picked] @ noise)[:, :, 0]

    def pick(self, count: int, rng: np.random.Generator) -> Array:
        return rng.choice(len(self.shares), count, p=self.shares / self.shares.sum())

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        picked, stretch = self.pick(count, rng), np.sqrt(FREEDOM / rng.chisquare(FREEDOM, count))
        return self.means[picked] + self.spread(picked, rng) * stretch[:, None]


@dataclass
class Swarm:
    """Particles `z` that follow reference * exp(heat * tilt), and that density's log integral."""

    reference: Density
    log_target: Callable[[Array], Array]
    z: Array
    logs: Array  # two lines: the log reference, and the tilt
    heat: float = 0.0
    log_z: float = 0.0

    @classmethod
    def anneal(
        cls,
        reference: Density,
        log_target: Callable[[Array], Array],
        count: int,
        rng: np.random.Generator,
    ) -> "Swarm":
        swarm = cls(reference, log_target, reference.draw(count, rng), np.zeros(0))
        swarm.logs = swarm._measure(swarm.z)
        for _ in range(MOST_STAGES):
            swarm._heat_up(rng)
            if swarm.heat == 1:
                return swarm
            swarm._move(0.25, rng)
        raise RetiltError(
            "observation: the posterior lies too far from what was simulated to be found. The "
            "observations may contradict each other; check them against the simulator."
        )

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Fresh draws: chains that start from the particles, and run until they have left them."""
        parts, still = [], 0.0
        for first in range(0, count, 50_000):
            rows = np.resize(rng.permutation(len(self.z)), min(count - first, 50_000))
            chains = Swarm(self.reference, self.log_target, self.z[rows], self.logs[:, rows], 1.0)
            still += chains._move(0.02, rng, Clusters(self.z, rng)) * len(rows) / count
            parts.append(chains.z)
        if still > 0.25 and count * still > 5:
            warn(
                f"The posterior is hard to explore: {still:.0%} of the draws stayed near another "
                "one. Compare a few seeds before you rely on fine detail."
            )
        return np.vstack(parts)

    def _measure(self, z: Array) -> Array:
        base = self.reference.log_density(z)
        return np.array([base, np.nan_to_num(self.log_target(z) - base, nan=-1e30, neginf=-1e30)])

    def _heat_up(self, rng: np.random.Generator) -> None:
        """As far as leaves half of the particles effective; then resample."""
        tilt, count, rise = self.logs[1], len(self.z), 1 - self.heat
        while effective_size(softmax(rise * tilt)[0]) < count / 2 and rise > 1e-12:
            rise *= 0.8
        shares, log_sum = softmax(rise * tilt)
        self.heat = 1.0 if rise == 1 - self.heat else self.heat + rise
        self.log_z += float(log_sum - np.log(count))
        rows = np.searchsorted(shares.cumsum()[:-1], (np.arange(count) + rng.random()) / count)
        self.z, self.logs = self.z[rows], self.logs[:, rows]

    def _move(
        self, enough: float, rng: np.random.Generator, clusters: Clusters | None = None
    ) -> float:
        """Step until all but `enough` of the particles have jumped; returns the share that has not.

        Jumps come from whichever is accepted more, the clusters or the reference itself.
        """
        clusters, count = clusters or Clusters(self.z, rng), len(self.z)
        sources: list[Density] = [clusters, self.reference]
        rates, still = [2.0, 2.0], np.ones(count, bool)
        for step in range(MOST_STEPS):
            best = int(np.argmax(rates))
            z = sources[best].draw(count, rng)
            logs = self._measure(z)
            if sources[best] is clusters:
                odds = clusters.log_density(self.z) - clusters.log_density(z)
            else:
                odds = self.logs[0] - logs[0]
            taken = self._try(z, logs, odds, rng)
            rates[best], still = float(taken.mean()), still & ~taken
            if still.mean() <= enough:
                break
            if step % (4 if max(rates) > 0.2 else 1) == 0 and step:
                # Short steps free the particles in places that jumps seldom reach.
                lengths = np.exp(rng.uniform(-3, 0.7, (count, 1))) / np.sqrt(z.shape[1])
                z = self.z + lengths * clusters.spread(clusters.pick(count, rng), rng)
                self._try(z, self._measure(z), 0.0, rng)
        return float(still.mean())

    def _try(self, z: Array, logs: Array, odds: Array | float, rng: np.random.Generator) -> Array:
        gain = np.array([1, self.heat]) @ (logs - self.logs) + odds
        taken = gain > -rng.exponential(size=len(z))
        self.z[taken], self.logs[:, taken] = z[taken], logs[:, taken]
        return taken
