"""Densities and mutual information, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from densities import integral
from scipy import stats
from shapes import PAIRS, SHAPES, normal_pairs

import retilt
from retilt import OverlapError, RetiltError


def divergence(density, shape, rng):
    test = shape.draw(20_000, rng)
    return np.mean(shape.logpdf(test) - density.logpdf(test))


@pytest.mark.parametrize(("name", "most"), [("banana", 0.015), ("skewed, 1 column", 0.004)])
def test_a_density_is_close_and_normalised(name, most, rng):
    data = SHAPES[name].draw(4000, rng)
    density = retilt.density(data)
    assert divergence(density, SHAPES[name], rng) < most
    assert integral(density, data, 300) == pytest.approx(1, abs=0.01)
    assert density.log_z.se < 0.005 and density.ess > 0.8 * density.draws
    parts = density.reference.logpdf(data) + density.tilt.log_ratio(data)
    assert density.logpdf(data) == pytest.approx(parts)
    drawn = density.sample(4000, seed=1)
    assert drawn.shape == data.shape and len(np.unique(drawn[:, 0])) == 4000
    assert stats.ks_2samp(drawn[:, -1], data[:, -1]).pvalue > 0.01


def test_a_given_reference_and_energy_give_the_closed_form(rng):
    energy = retilt.Linear(["x0", retilt.observables.power("x0", 2)])
    density = retilt.density(rng.normal(1, 0.7, 20_000), stats.norm(0, 1.5), energy=energy)
    grid = np.linspace(0, 2, 9)
    assert density.logpdf(grid) == pytest.approx(stats.norm(1, 0.7).logpdf(grid), abs=0.03)
    assert density.log_z.value == pytest.approx(np.log(0.7 / 1.5) + 0.5 / 0.49, abs=0.05)


def test_a_distant_reference_is_bridged(rng):
    truth = stats.multivariate_normal(np.full(4, 3.0), 0.1)
    density = retilt.density(truth.rvs(2000, rng), stats.multivariate_normal(np.zeros(4)))
    test = truth.rvs(2000, rng)
    assert density.bridged and abs(np.mean(truth.logpdf(test) - density.logpdf(test))) < 0.02


def test_numbers_categories_and_gaps_together(rng):
    kind = rng.choice(["a", "b"], 3000, p=[0.3, 0.7])
    x = np.where(rng.random(3000) < 0.1, np.nan, rng.normal(3.0 * (kind == "b")))
    density = retilt.density(pd.DataFrame({"kind": kind, "x": x}))
    rows = {"kind": ["a", "b", "b"], "x": [0, 3, np.nan]}
    truth = [0.27 * stats.norm.pdf(0), 0.63 * stats.norm.pdf(0), 0.07]
    assert density.pdf(rows) == pytest.approx(truth, rel=0.15)
    drawn = density.sample(3000, seed=0)
    assert drawn.groupby("kind").x.mean().tolist() == pytest.approx([0, 3], abs=0.2)


def test_what_has_no_density_is_refused(rng):
    data = rng.normal(size=500)
    with pytest.raises(OverlapError, match="not finite at"):
        retilt.density(data, stats.expon())
    with pytest.raises(RetiltError, match="rvs"):
        retilt.density(data, data)
    with pytest.raises(RetiltError, match="at least 10"):
        retilt.density(data[:3])


@pytest.mark.parametrize(
    "pair",
    [normal_pairs(8, 0.8), PAIRS["gamma and exponential"], PAIRS["whole number and uniform"]],
)
def test_mutual_information(pair, rng):
    found = retilt.mutual_information(*pair.draw(10_000, rng))
    assert found.value == pytest.approx(
        pair.information, abs=0.04 * pair.information + 3 * found.se
    )
    assert ("Bridged" in found.note) == (pair.information > 3)


def test_information_depends_on_ranks_alone(rng):
    x, y = normal_pairs(2).draw(2000, rng)
    assert retilt.mutual_information(x**3, np.exp(-y)) == retilt.mutual_information(x, y)
    unrelated = retilt.mutual_information(x, rng.choice(list("abc"), 2000))
    assert abs(unrelated.value) < 0.005
    with pytest.raises(RetiltError, match="2,000 rows and y 1,999"):
        retilt.mutual_information(x, y[1:])
