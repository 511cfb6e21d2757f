"""Posteriors from simulations, against closed forms."""

import numpy as np
import pytest
from inference import TASKS
from scipy import stats

import retilt
from retilt import OverlapError, RetiltError, inference

PRIOR = {"a": stats.norm(0, 1), "b": stats.norm(0, 1)}


@pytest.fixture(scope="module")
def normal():
    return inference.fit(lambda theta, rng: rng.normal(theta, 0.5), prior=PRIOR, budget=4000)


@pytest.mark.parametrize("count", [1, 20])
def test_a_conjugate_posterior(normal, count, rng):
    observed = rng.normal([0.8, -0.3], 0.5, (count, 2))
    variance = 1 / (1 + 4 * count)
    truth = stats.multivariate_normal(4 * observed.sum(axis=0) * variance, variance)
    draws = normal.sample(observed, 3000)
    assert list(draws) == ["a", "b"] and draws.a.nunique() > 2900
    assert draws.mean().to_numpy() == pytest.approx(truth.mean, abs=0.3 * np.sqrt(variance))
    assert draws.var().to_numpy() == pytest.approx(variance, rel=0.2)
    assert np.mean(normal.logpdf(draws, observed) - truth.logpdf(draws)) == pytest.approx(
        0, abs=0.1
    )


def test_two_moons_has_both_and_covers():
    simulator, prior = TASKS["two_moons"]
    posterior = inference.fit(simulator, prior=prior, budget=2000)
    draws = posterior.sample([0, 0], 2000)
    assert np.mean(draws.sum(axis=1) > 0) == pytest.approx(0.5, abs=0.12)
    offsets = np.abs(draws.sum(axis=1)) / np.sqrt(2) - 0.25, np.diff(draws)[:, 0] / np.sqrt(2)
    assert np.median(np.abs(np.hypot(*offsets) - 0.1)) < 0.015
    fresh = inference.simulate(simulator, prior=prior, budget=400, seed=1)
    assert posterior.coverage(*fresh).loc[0.9, "(joint)"] == pytest.approx(0.9, abs=0.05)
    assert len(posterior.plot([0, 0], truth=[0.2, 0.3], n=500).to_dict()["vconcat"]) == 2


def test_failed_simulations_count_against_their_parameters():
    def simulator(theta, rng):
        return np.where(theta > 0.3, np.nan, rng.normal(theta, 1))

    posterior = inference.fit(simulator, prior=[stats.uniform(-1, 2)], budget=2000)
    assert posterior.failed > 600 and np.mean(posterior.sample([0.5], 2000) > 0.33) < 0.01


def test_what_cannot_be_inferred_is_refused(normal, rng):
    with pytest.raises(OverlapError, match="far outside everything simulated"):
        normal.sample([40, 0])
    theta = rng.uniform(-1, 1, (1000, 1))
    with pytest.raises(RetiltError, match="does not follow its prior"):
        inference.fit(theta, theta, prior=[stats.uniform(-1, 1)])
    with pytest.raises(RetiltError, match="not a continuous"):
        inference.fit(theta, theta, prior=[stats.poisson(3)])


def test_a_posterior_saves(normal, tmp_path):
    normal.save(tmp_path / "m")
    assert inference.load(tmp_path / "m").sample([1, 0], 50).equals(normal.sample([1, 0], 50))
    with pytest.raises(RetiltError, match=r"inference\.load"):
        retilt.load(tmp_path / "m")
