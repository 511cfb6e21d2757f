"""Expectation-maximisation for the components of a mixture."""

from dataclasses import dataclass

import numpy as np

from retilt.arrays import Array, shares
from retilt.energies.mixture import kernels
from retilt.energies.mixture.model import Components, Points, log_t

FREEDOMS = 2 ** np.r_[np.arange(-1, 4, 0.25), 4, 4.5, 5, 6, 7, 9]
THINNEST = 1e-18  # a variance, on the standard scale
THINNEST_ACROSS = 1e-10  # an eigenvalue of a correlation matrix


@dataclass(frozen=True)
class Step:
    """Components, their log likelihood, and each row's share in and distance from each."""

    components: Components
    likelihood: float
    members: Array
    distances: Array


@dataclass(frozen=True)
class Training:
    """`weights` sum to the effective number of rows; `sizes` counts each variable's states."""

    points: Points
    weights: Array
    sizes: list[int]

    def expect(self, components: Components) -> Step:
        log_density, members, distances = components.posterior(self.points, np.float32)
        return Step(components, float(self.weights @ log_density), members, distances)

    def start(self, members: Array, freedoms: Array) -> Step:
        """From a guess at each row's share in each component."""
        reach = 9.0 * max(1, len(self.points.z))  # a far outlier must not set the first scale
        pulls = reach / np.maximum(reach, (self.points.z**2).sum(axis=0))
        members = members.astype(np.float32)
        return self._maximise(members, members * pulls.astype(np.float32), freedoms)

    def improve(self, step: Step, rounds: int, enough: float) -> Step:
        """Until four rounds gain under `enough`."""
        mark = -np.inf
        for done in range(rounds):
            if done % 4 == 0:
                if abs(step.likelihood - mark) < enough:
                    break
                mark = step.likelihood
            freedoms = self._best_freedoms(step) if done % 6 == 1 else step.components.freedoms
            freedom = freedoms.astype(np.float32)[:, None]
            pulled = step.members / (freedom + step.distances)
            pulled *= freedom + np.float32(self.points.dimensions)
            step = self._maximise(step.members, pulled, freedoms)
        return step

    def _best_freedoms(self, step: Step) -> Array:
        """For each component, among those near its present one."""
        found = step.components.freedoms.copy()
        for k, place in enumerate(np.searchsorted(FREEDOMS, found)):
            near = FREEDOMS.take(place + np.array([0, -4, -1, 1, 4]), mode="clip")
            rows, dimensions = np.flatnonzero(step.members[k] > 1e-3), self.points.dimensions
            own = dimensions[rows] if np.ndim(dimensions) else dimensions
            scores = log_t(step.distances[k, rows], own, near)
            found[k] = near[np.argmax(scores @ (step.members[k, rows] * self.weights[rows]))]
        return found

    def _maximise(self, members: Array, pulled: Array, freedoms: Array) -> Step:
        """`pulled` is `members`, less for the rows in a component's tail."""
        size, weights = len(self.points.z), self.weights.astype(np.float32)
        totals = (members @ weights).astype(float)
        # A component of a few rows could shrink onto them.
        if not (kept := totals >= min(2 * size + 3, totals.max())).all():
            members, pulled, freedoms, totals = (
                a[kept] for a in (members, pulled, freedoms, totals)
            )
        pulled *= weights
        seen, means = np.empty((2, len(totals), size))
        scatters = np.empty((len(totals), size, size))
        kernels.moments(self.points.z, self.points.present, members, pulled, seen, means, scatters)
        # A column that the component hardly has keeps the standard scale.
        lacking = np.maximum(0, 3 - seen) * ~self.points.present.all(axis=1)
        squares = np.diagonal(scatters, axis1=1, axis2=2) + lacking
        scales = np.sqrt(squares / (seen + lacking + 1e-30) + THINNEST)
        norms = np.sqrt(squares) + 1e-150
        correlations = scatters / norms[:, :, None] / norms[:, None]
        correlations[:, np.arange(size), np.arange(size)] = 1 + THINNEST_ACROSS
        # Few rows make the thinnest directions too thin: widen all by a typical one.
        typical = np.exp(np.linalg.slogdet(correlations)[1] / max(size, 1))
        correlations += np.eye(size) * (typical * size / totals)[:, None, None]
        roots = np.tril(np.linalg.inv(np.linalg.cholesky(correlations))) / scales[:, None]
        tables = [self._log_shares(j, members) for j in range(len(self.sizes))]
        return self.expect(Components(shares(totals), means, roots, freedoms, tables))

    def _log_shares(self, variable: int, members: Array) -> Array:
        size, states = self.sizes[variable], self.points.states[variable]
        table = np.ones((len(members), size + 1))
        table[:, -1] = 0.5 / self.weights.sum()
        if size > 1:
            counts = np.array([np.bincount(states, own * self.weights, size) for own in members])
            counts += shares(counts.sum(axis=0) + 0.1) * np.sqrt(size) / 2
            table[:, :-1] = counts / counts.sum(axis=1, keepdims=True)
        return np.log(table)

    def guarded(self, components: Components, single: Components) -> Components:
        """With a last, wide component that weighs one row, so that no outlier is impossible."""
        return Components(
            shares(np.r_[components.weights, 1 / self.weights.sum()]),
            np.r_[components.means, single.means],
            np.r_[components.roots, single.roots / 1.5],
            np.r_[components.freedoms, np.minimum(single.freedoms, 4.0)],
            [np.r_[pair] for pair in zip(components.log_shares, single.log_shares)],
        )


def unguarded(components: Components) -> Components:
    *arrays, tables = vars(components).values()
    weights, means, roots, freedoms = (array[:-1] for array in arrays)
    return Components(weights, means, roots, freedoms, [table[:-1] for table in tables])
