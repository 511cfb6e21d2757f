"""Distributions with a known density, and pairs with a known mutual information."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats


class Shape(NamedTuple):
    draw: Callable[[int, np.random.Generator], np.ndarray]
    logpdf: Callable[[np.ndarray], np.ndarray]


def independent(*margins) -> Shape:
    return Shape(
        lambda n, rng: np.column_stack([m.rvs(n, random_state=rng) for m in margins]),
        lambda x: sum(m.logpdf(column) for m, column in zip(margins, x.T)),
    )


def rings(radii=(1.0, 2.0), width=0.12) -> Shape:
    def draw(n, rng):
        radius, angle = rng.normal(rng.choice(radii, n), width), rng.uniform(0, 2 * np.pi, n)
        return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])

    def logpdf(x):
        radius = np.hypot(*x.T)
        each = stats.norm.logpdf(radius[:, None], radii, width)
        return special.logsumexp(each, axis=1) - np.log(len(radii) * 2 * np.pi * radius)

    return Shape(draw, logpdf)


def chain(columns: int, mean: Callable, noise: float) -> Shape:
    """A standard normal, then each column a curve of the one before, plus noise."""

    def draw(n, rng):
        x = rng.normal(size=(n, columns))
        for j in range(1, columns):
            x[:, j] = mean(x[:, j - 1]) + noise * x[:, j]
        return x

    def logpdf(x):
        steps = stats.norm.logpdf(x[:, 1:], mean(x[:, :-1]), noise)
        return stats.norm.logpdf(x[:, 0]) + steps.sum(axis=1)

    return Shape(draw, logpdf)


def student(columns: int, freedom: float) -> Shape:
    law = stats.multivariate_t(np.zeros(columns), 0.5 + 0.5 * np.eye(columns), df=freedom)
    return Shape(lambda n, rng: law.rvs(n, random_state=rng), law.logpdf)


def triangle() -> Shape:
    """Two shares of a Dirichlet: one edge is hard, and one lies across the columns."""
    law = stats.dirichlet([1.0, 2.0, 1.5])
    return Shape(lambda n, rng: law.rvs(n, random_state=rng)[:, :2], lambda x: law.logpdf(x.T))


def rotated(shape: Shape, columns: int) -> Shape:
    turn = stats.ortho_group.rvs(columns, random_state=1)
    return Shape(lambda n, rng: shape.draw(n, rng) @ turn, lambda x: shape.logpdf(x @ turn.T))


SHAPES = {
    "rings": rings(),
    "banana": chain(2, lambda x: 0.5 * x**2, 0.5),
    "heavy tails": student(2, 3),
    "bounded, box": independent(stats.beta(2, 5), stats.uniform()),
    "bounded, triangle": triangle(),
    "skewed, 1 column": independent(stats.gamma(2)),
    "heavy tails, rotated": rotated(independent(stats.t(3), stats.laplace()), 2),
    "curves, 10 columns": chain(10, lambda x: np.sin(2 * x) + 0.4 * x, 0.6),
    "rotated, 10 columns": rotated(independent(*[stats.gumbel_r(), stats.logistic()] * 5), 10),
}


class Pair(NamedTuple):
    draw: Callable[[int, np.random.Generator], tuple[np.ndarray, np.ndarray]]
    information: float


def normal_pairs(pairs: int, nats: float = 0.5, flipped: bool = False) -> Pair:
    """`flipped` gives y a random sign: no correlation is left, and less information."""
    noise = np.exp(-nats)
    slope = np.sqrt(1 - noise**2)

    def draw(n, rng):
        x, error = rng.normal(size=(2, n, pairs))
        return x, (slope * x + noise * error) * (rng.choice([-1, 1], x.shape) if flipped else 1)

    if flipped:  # by quadrature
        x, error = np.meshgrid(*[np.linspace(-8, 8, 1601)] * 2)
        mass = stats.norm.pdf(x) * stats.norm.pdf(error)
        lost = np.log(2) - np.logaddexp(0, -2 * (slope * x + noise * error) * slope * x / noise**2)
        nats -= float(np.average(lost, weights=mass))
    return Pair(draw, pairs * nats)


def cubed(pair: Pair) -> Pair:
    return Pair(lambda n, rng: tuple(side**3 for side in pair.draw(n, rng)), pair.information)


def uniform_noise(reach: float) -> Pair:
    def draw(n, rng):
        x = rng.random(n)
        return x, x + rng.uniform(-reach, reach, n)

    return Pair(draw, reach - np.log(2 * reach))


def student_pair(columns: int, freedom: float) -> Pair:
    """Uncorrelated halves of one Student's t, which share only their scale."""

    def entropy(size):
        return stats.multivariate_t(np.zeros(size), df=freedom).entropy()

    def draw(n, rng):
        both = stats.multivariate_t(np.zeros(2 * columns), df=freedom).rvs(n, random_state=rng)
        return both[:, :columns], both[:, columns:]

    return Pair(draw, float(2 * entropy(columns) - entropy(2 * columns)))


def wrapped(pairs: int, width: float) -> Pair:
    """y = 3x + uniform noise, modulo 1."""

    def draw(n, rng):
        x = rng.random((n, pairs))
        return x, (3 * x + width * rng.random(x.shape)) % 1

    return Pair(draw, -pairs * np.log(width))


def stairs(levels: int) -> Pair:
    """A whole number, and a uniform over the two units above it."""

    def draw(n, rng):
        x = rng.integers(levels, size=n)
        return x, x + 2 * rng.random(n)

    return Pair(draw, np.log(levels) - (levels - 1) / levels * np.log(2))


def gamma_exponential(shape: float) -> Pair:
    """x is a gamma, and y an exponential of rate x."""

    def draw(n, rng):
        x = rng.gamma(shape, size=n)
        return x, rng.exponential(1 / x)

    return Pair(draw, special.digamma(shape + 1) - np.log(shape))


def unrelated(columns: int) -> Pair:
    def draw(n, rng):
        return tuple(student(columns + 1, 3).draw(n, rng)[:, 1:] for _ in range(2))

    return Pair(draw, 0.0)


PAIRS = {
    **{f"normal, {k} + {k}": normal_pairs(k) for k in (1, 2, 10, 20, 40)},
    "normal cubed, 40 + 40": cubed(normal_pairs(40)),
    "normal, correlation 0.99998": normal_pairs(1, 5.0),
    "uniform noise": uniform_noise(0.1),
    "gamma and exponential": gamma_exponential(2.0),
    "whole number and uniform": stairs(5),
    "Student's t, 3 + 3": student_pair(3, 2),
    "random signs, 5 + 5": normal_pairs(5, 1.5, flipped=True),
    "wrapped, 1 + 1": wrapped(1, 0.01),
    "wrapped, 3 + 3": wrapped(3, 0.2),
    "independent, 1 + 1": unrelated(1),
    "independent, 10 + 10": unrelated(10),
}
