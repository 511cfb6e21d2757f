"""Choose a mixture's warps and its number of components."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from retilt.arrays import Array, effective_size, generator, shares, spread_rows
from retilt.energies.mixture.em import Step, Training, unguarded
from retilt.energies.mixture.margins import Warp, normalising
from retilt.energies.mixture.model import Mixture, Points
from retilt.energies.mixture.variables import Variable
from retilt.runtime import each
from retilt.tables.schema import Values, take

COUNTS = (2, 3, 4, 6, 9, 13, 19, 28, 42, 64)
SEARCH_ROWS = 30_000
PRICE = 2.0  # of a parameter, in nats: between Akaike's and Schwarz's
FIRST_FREEDOM = 16.0


@dataclass(frozen=True)
class Mixtures:
    """The `best` mixture, and the `single` component on the same warps, which has no bumps."""

    best: Mixture
    single: Mixture

    @classmethod
    def fit(
        cls, values: Values, weights: Array, variables: Sequence[Variable], seed: int
    ) -> "Mixtures":
        some = spread_rows(len(weights), SEARCH_ROWS)

        def search(warped: bool) -> tuple[float, Mixtures]:
            return _search(take(values, some), weights[some], variables, warped, seed)

        kinds = [False, True] if any(variable.continuous for variable in variables) else [False]
        found = max(each(search, kinds), key=lambda pair: pair[0])[1]
        return found if len(some) == len(weights) else found.refit(values, weights)

    def refit(self, values: Values, weights: Array) -> "Mixtures":
        """The same kind and size, on other rows."""
        variables, warps = self.best.variables, self.best.warps
        if any(warp.terms for warp in warps):
            warps = _warps(values, weights, variables, warped=True)
        training = _training(values, weights, variables, warps)
        starts = (training.expect(unguarded(m.components)) for m in (self.best, self.single))
        best, single = (training.improve(start, 24, 0.2) for start in starts)
        return _guarded(training, variables, warps, best, single)


def _warps(
    values: Values, weights: Array, variables: Sequence[Variable], warped: bool
) -> list[Warp]:
    warps = []
    for variable in variables:
        if variable.continuous:
            rows = variable.spread(values[variable.name])
            own = values[variable.name][rows] if rows.any() else np.zeros(1)
            warps.append(normalising(own, weights[rows]) if warped else Warp.standard(own))
    return warps


def _training(
    values: Values, weights: Array, variables: Sequence[Variable], warps: Sequence[Warp]
) -> Training:
    scaled = shares(weights) * effective_size(weights)
    return Training(Points.of(values, variables, warps), scaled, [v.size for v in variables])


def _guarded(
    training: Training, variables: Sequence[Variable], warps: Sequence[Warp], *steps: Step
) -> Mixtures:
    guarded = (training.guarded(step.components, steps[-1].components) for step in steps)
    return Mixtures(*(Mixture(variables, warps, components) for components in guarded))


def _search(
    values: Values, weights: Array, variables: Sequence[Variable], warped: bool, seed: int
) -> tuple[float, Mixtures]:
    """Add components until that fails to pay twice running."""
    warps = _warps(values, weights, variables, warped)
    training, rng = _training(values, weights, variables, warps), generator(seed, 20)
    terms = (len(warps) + 1) * (len(warps) + 2) // 2 + sum(v.size - 1 for v in variables)

    def worth(step: Step) -> float:
        fitted = terms * len(step.components) + sum(warp.terms for warp in warps)
        return step.likelihood - PRICE * fitted

    first = training.start(np.ones((1, len(weights))), np.array([FIRST_FREEDOM]))
    best = step = single = training.improve(first, 60, 0.05)
    places, failures = _places(training.points, rng), 0
    for count in COUNTS:
        if failures == 2 or count * terms > training.weights.sum() / 2:
            break
        starts = (_split(training, step, places, count), _scatter(training, places, count, rng))
        step = max((training.improve(start, 5, 0) for start in starts), key=worth)
        step = training.improve(step, 40, terms * count / 30)
        best, failures = (step, 0) if worth(step) > worth(best) else (best, failures + 1)
    best = training.improve(best, 60, 0.3)
    return worth(best), _guarded(training, variables, warps, best, single)


def _places(points: Points, rng: np.random.Generator) -> Array:
    """Coordinates to group rows by: the numbers with outliers drawn in, and a point a state."""
    lines = [2 * np.arcsinh(points.z / 2)]
    lines += [rng.normal(size=(2, s.max() + 1))[:, s] for s in points.states if s.any()]
    return np.vstack([*lines, np.zeros(len(points.log_slope))])


def _split(training: Training, step: Step, places: Array, count: int) -> Step:
    """Cut the heaviest components in two, across their longest axis."""
    members = list(step.members)
    freedoms = list(step.components.freedoms)
    for k in np.argsort(-step.components.weights)[: count - len(members)]:
        mass = shares(members[k] * training.weights)
        apart = places - (places @ mass)[:, None]
        side = np.linalg.eigh((apart * mass) @ apart.T)[1][:, -1] @ apart > 0
        members.append(members[k] * side)
        members[k] = members[k] * ~side
        freedoms.append(freedoms[k])
    return training.start(np.array(members), np.array(freedoms))


def _scatter(training: Training, places: Array, count: int, rng: np.random.Generator) -> Step:
    """Start afresh, around rows drawn as k-means++ draws them."""
    nearest, owner = np.full(places.shape[1], 1e9), np.zeros(places.shape[1], int)
    for k in range(count):
        row = rng.choice(len(owner), p=shares(training.weights * (nearest + 1e-12)))
        distances = ((places - places[:, [row]]) ** 2).sum(axis=0)
        owner[distances < nearest], nearest = k, np.minimum(distances, nearest)
    return training.start(owner == np.arange(count)[:, None], np.full(count, FIRST_FREEDOM))
