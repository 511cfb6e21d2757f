"""Closed forms: from N(0, 1.5^2) to N(1.1, 0.8^2), on the observables x and x^2."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import pair
from scipy import optimize, stats
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import retilt
from retilt.methods import Method
from retilt.observables import bumps, power

MEAN, SPREAD, WIDE = 1.1, 0.8, 1.5
THETA = np.array([-MEAN / SPREAD**2, (1 / SPREAD**2 - 1 / WIDE**2) / 2])
LOG_Z = MEAN**2 / (2 * SPREAD**2) + np.log(SPREAD / WIDE)
MOMENTS = retilt.Linear(["x", power("x", 2)])
CELLS = [(method, loss) for method in ("nce", "maxent") for loss in ("log", "squared")]


@pytest.fixture(scope="module")
def gaussians():
    rng = np.random.default_rng(1)
    draws = rng.normal(0, WIDE, 60_000), rng.normal(MEAN, SPREAD, 25_000)
    return [pd.DataFrame({"x": x}) for x in draws]


def test_maxent_reproduces_both_moments(gaussians):
    reference, data = gaussians
    weights = retilt.fit(reference, to=data, energy=MOMENTS, method="maxent").weights
    for k in (1, 2):
        assert np.average(reference.x**k, weights=weights) == pytest.approx(
            (data.x**k).mean(), abs=1e-8
        )


@pytest.mark.parametrize(("method", "loss"), CELLS[:3])
def test_theta_and_log_z_are_the_closed_forms(gaussians, method, loss):
    result = retilt.fit(gaussians[0], to=gaussians[1], energy=MOMENTS, method=method, loss=loss)
    table = result.explain().coefficients
    found = table.loc[["x", "x^2"]]
    assert (np.abs(found.theta - THETA) < 3 * found.se).all() and (found.se < 0.04).all()
    assert result.tilt.log_z == pytest.approx(LOG_Z, abs=3 * table.se.iloc[0])
    x = np.array([-1.0, 0.0, 2.0])
    assert result.tilt.energy({"x": x}) == pytest.approx(np.c_[x, x**2] @ found.theta, abs=1e-9)


def test_nce_is_logistic_regression(gaussians):
    reference, data = gaussians
    x = np.r_[reference.x, data.x]
    labels = np.arange(len(x)) >= len(reference)
    rival = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(
        np.c_[x, x**2], labels
    )
    result = retilt.fit(reference, to=data, energy=MOMENTS)
    theta, sizes = result.explain().coefficients.theta, np.log(len(data) / len(reference))
    assert -theta.iloc[1:].to_numpy() == pytest.approx(rival.coef_[0], abs=1e-6)
    assert sizes - theta.iloc[0] == pytest.approx(rival.intercept_[0], abs=1e-6)
    assert rival.intercept_[0] - sizes == pytest.approx(-result.tilt.log_z, abs=0.01)


def test_the_classifier_is_undecided_where_the_densities_cross(gaussians):
    def gap(x):
        return stats.norm.pdf(x, MEAN, SPREAD) - stats.norm.pdf(x, 0, WIDE)

    crossings = [optimize.brentq(gap, *ends) for ends in ((-1, 1), (1.5, 4))]
    for energy in (MOMENTS, None):
        tilt = retilt.fit(gaussians[0], to=gaussians[1], energy=energy).tilt
        assert expit(tilt.log_ratio({"x": crossings})) == pytest.approx(0.5, abs=0.02)


def test_squared_maxent_on_bumps_is_the_ridge_closed_form(gaussians):
    reference, data = gaussians
    centres, penalty = np.linspace(-3, 3, 9), 0.01

    def basis(x):
        return np.exp(-0.5 * ((x.to_numpy()[:, None] - centres) / 0.7) ** 2)

    mean = basis(reference.x).mean(axis=0)
    centred = basis(reference.x) - mean
    gram = centred.T @ centred / len(centred) + penalty * np.eye(9)
    expected = 1 + centred @ np.linalg.solve(gram, basis(data.x).mean(axis=0) - mean)
    energy = retilt.Linear([bumps("x", centres, 0.7)], penalty=penalty)
    result = retilt.fit(reference, to=data, energy=energy, method="maxent", loss="squared")
    assert result.weights == pytest.approx(expected, abs=1e-8)
    assert result.tilt.ratio(reference) == pytest.approx(expected, abs=1e-8)
    assert "negative ratio" in " ".join(result.diagnostics.reasons)
    with pytest.raises(retilt.RetiltError, match="no log"):
        result.tilt.log_ratio(reference)


ENERGIES = {
    "default": None,
    "smooth": retilt.Linear(),
    "trees": retilt.Trees(),
    "network": retilt.Network(),
    "blend": retilt.Blend(retilt.Trees(), retilt.Linear(["x", "kind"])),
    "list": [retilt.Linear(["x"]), retilt.Trees()],
}


@pytest.mark.parametrize(("method", "loss"), CELLS)
@pytest.mark.parametrize("name", ENERGIES)
def test_every_cell_works_or_is_refused_by_name(name, method, loss):
    reference, data = pair(8000)
    options = {"to": data, "energy": ENERGIES[name], "method": method, "loss": loss}
    if (method, loss) == ("maxent", "squared") and name != "smooth":
        with pytest.raises(retilt.RetiltError, match=r"needs a Linear energy"):
            retilt.fit(reference, **options)
        return
    weights = retilt.fit(reference, **options).weights
    truth = np.exp(
        0.5 * reference.x + 0.5 * reference.kind.map({"a": 0, "b": 0.5, "c": 1, "d": -1})
    )
    truth /= truth.mean()
    assert np.mean((weights - truth) ** 2) < 0.25 * np.mean((1 - truth) ** 2)


@pytest.mark.parametrize(("method", "loss"), CELLS)
@given(st.integers(0, 1000))
def test_slopes_are_the_derivatives_of_the_values(method, loss, seed):
    rng = np.random.default_rng(seed)
    is_data, scores = np.arange(20) < 8, rng.normal(0, 2, 20)
    cell = Method(method, retilt.loss(loss))
    objective = cell.objective(is_data, rng.uniform(0.1, 2, 20))
    terms, up, down = (objective.terms(scores + step) for step in (0, 1e-5, -1e-5))
    assert terms.slope == pytest.approx((up.value - down.value) / 2e-5, abs=1e-6)
    assert (terms.curvature >= 0).all()
    if not cell.linear:
        assert objective.pull(np.exp(scores)) == pytest.approx(np.abs(terms.slope))
    if method == "nce":
        expected = cell.loss.score(is_data, expit(scores), objective.weights)
        assert terms.value.sum() / objective.weights.sum() == pytest.approx(expected)
