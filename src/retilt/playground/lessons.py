"""What the page's two panels show. Each is a function of its sliders alone."""

from typing import Any

import numpy as np

from retilt.api import match
from retilt.arrays import Array, effective_size, generator, log_mean_exp, shares
from retilt.features import Line
from retilt.methods import Method
from retilt.solvers import newton
from retilt.solvers.design import Blocks

DRAWN = np.linspace(-7, 7, 281)
REFERENCE_SPREAD = 1.5
DRAWS = 400
MODES = ((0.45, -1.6, 0.6), (0.55, 1.3, 0.75))  # the target's shares, means and spreads
BUMPS = [Line(["x"], {}, [centre], 0.75) for centre in np.linspace(-4, 4, 9)]
RATE = 3.0
MOST_STEPS = 600


def normal(x: Array, mean: float, spread: float) -> Array:
    return np.exp(-0.5 * ((x - mean) / spread) ** 2) / (spread * np.sqrt(2 * np.pi))


def target(x: Array) -> Array:
    return np.sum([share * normal(x, mean, spread) for share, mean, spread in MODES], axis=0)


def tilted(mean: float, variance: float) -> dict[str, Any]:
    """The reference, on a fine grid, matched to a mean and a variance."""
    grid = np.linspace(-14, 14, 1401)
    result = match(
        {"x": grid, "square": grid**2},
        to={"x": mean, "square": mean**2 + variance},
        weights=normal(grid, 0, REFERENCE_SPREAD),
        threads=1,
    )
    tilt, reference = result.tilt, normal(DRAWN, 0, REFERENCE_SPREAD)
    energy = tilt.energy({"x": DRAWN, "square": DRAWN**2})
    logit = -energy - tilt.log_z
    flips = np.flatnonzero(((logit[:-1] > 0) != (logit[1:] > 0)) & (np.abs(logit).max() > 1e-6))
    past = logit[flips] / (logit[flips] - logit[flips + 1])
    return {
        "x": DRAWN,
        "reference": reference,
        "factor": np.exp(-energy),
        "tilted": reference * np.exp(logit),
        "classifier": (1 + np.tanh(logit / 2)) / 2,
        "crossings": DRAWN[flips] + past * (DRAWN[1] - DRAWN[0]),
        "theta": tilt.energy({"x": [1, 0], "square": [0, 1]}),
        "log_z": tilt.log_z,
    }


def contrasted(mean: float, spread: float, steps: float) -> dict[str, Any]:
    """Noise-contrastive estimation, after so many steps of gradient descent from zero."""
    rng = generator(9)
    modes = np.array(MODES)[rng.choice(len(MODES), DRAWS, p=[mode[0] for mode in MODES])]
    data, noise = rng.normal(modes[:, 1], modes[:, 2]), mean + spread * rng.normal(size=DRAWS)
    design, is_data = _design(np.r_[noise, data]), np.arange(2 * DRAWS) >= DRAWS
    objective = Method("nce").unscaled(is_data, shares(np.ones(2 * DRAWS)))
    problem = newton.Problem(design, objective, np.zeros(2 * DRAWS))
    state = problem.at(np.zeros(design.width))
    costs = [state.value]
    for _ in range(int(steps)):
        state = problem.at(state.theta - RATE * state.gradient)
        costs.append(state.value)
    own = state.scores[:DRAWS]
    return {
        "x": DRAWN,
        "target": target(DRAWN),
        "noise": normal(DRAWN, mean, spread),
        "recovered": normal(DRAWN, mean, spread) * np.exp(_design(DRAWN).dot(state.theta)),
        "data_draws": data,
        "noise_draws": noise,
        "weights": shares(np.exp(own - own.max())),
        "losses": costs,
        "total": np.exp(log_mean_exp(own, np.ones(DRAWS))),
        "ess": effective_size(np.exp(own - own.max())),
        "true_ess": effective_size(target(noise) / normal(noise, mean, spread)),
        "most_steps": MOST_STEPS,
    }


def _design(x: Array) -> Blocks:
    return Blocks(np.array([np.ones(len(x)), *(bump.raw({"x": x}) for bump in BUMPS)]))
