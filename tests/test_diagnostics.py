import numpy as np
import pandas as pd
import pytest
from samples import mixed, pair, said
from scipy import stats
from sklearn.metrics import roc_auc_score

import retilt
from retilt.diagnostics.measures import auc, pareto_shape


def slid(shift, seed=0):
    rng = np.random.default_rng(seed)
    return retilt.fit(rng.normal(size=20_000), to=rng.normal(shift, 1, 20_000)).diagnostics


@pytest.mark.parametrize("shift", [0.25, 0.5, 1])
def test_a_near_reference_has_the_closed_form_ess_and_kl(shift):
    found = slid(shift)
    assert (
        found.ess_share == pytest.approx(np.exp(-(shift**2)), rel=0.15) and found.verdict == "good"
    )
    assert found.kl.value == pytest.approx(shift**2 / 2, abs=3 * found.kl.se) and found.differs
    assert found.auc_before == pytest.approx(stats.norm.cdf(shift / np.sqrt(2)), abs=0.01)
    assert found.auc_after == pytest.approx(0.5, abs=0.015)


def test_the_verdict_falls_as_the_reference_slides_away():
    assert [slid(shift).verdict for shift in (2, 3.5, 5)] == ["caution", "unusable", "unusable"]


def test_like_samples_rarely_differ():
    runs = [retilt.fit(mixed(600, 0, 2 * k), to=mixed(600, 0, 2 * k + 1)) for k in range(100)]
    assert sum(run.diagnostics.differs for run in runs) <= 4


def test_a_difference_that_no_column_shows(rng):
    reference, data = rng.normal(size=(2, 4000, 2))
    data[:, 1] = 0.3 * data[:, 0] + np.sqrt(0.91) * data[:, 1]
    assert retilt.fit(reference, to=data).diagnostics.differs
    found = retilt.check(reference, to=data, weighted=np.ones(4000))
    assert found.diagnostics.verdict == "caution" and "fresh classifier" in said(found)


def test_balance_agrees_with_scipy(rng):
    reference, data = pair()
    counts = rng.integers(1, 4, len(reference))
    table = retilt.check(reference, to=data, weighted=counts).diagnostics.balance.set_index(
        ["column", "level"]
    )
    line, repeated = table.loc["count", ""], reference["count"].repeat(counts)
    assert line.ks_after == pytest.approx(stats.ks_2samp(repeated, data["count"]).statistic)
    assert line.variance_ratio_after == pytest.approx(
        repeated.var(ddof=0) / data["count"].var(ddof=0)
    )
    assert table.z_before["x", ""] == pytest.approx(
        stats.ttest_ind(reference.x, data.x, equal_var=False).statistic
    )
    assert table.smd_before["x", ""] == pytest.approx(-0.5, abs=0.06)
    assert table.data_mean["size", "(missing)"] == pytest.approx(data["size"].isna().mean())


def test_check_tells_right_weights_from_wrong(rng):
    reference, data = (pd.DataFrame({"x": rng.normal(mean, 1, 5000)}) for mean in (0, 0.5))
    right, wrong = (
        retilt.check(reference.assign(w=np.exp(k * reference.x)), to=data, weighted="w")
        for k in (0.5, 0.3)
    )
    assert right.diagnostics.verdict == "good" and right.summary()["columns"] == ["x"]
    assert wrong.diagnostics.verdict == "caution" and "'x'" in said(wrong)


def test_auc_agrees_with_scikit_learn(rng):
    scores, weights = rng.integers(9, size=(2, 200)) + np.c_[[0, 2]], rng.random((2, 200))
    expected = roc_auc_score(np.arange(400) >= 200, scores.ravel(), sample_weight=weights.ravel())
    assert auc(tuple(scores), tuple(weights)) == pytest.approx(expected)


@pytest.mark.parametrize(("shape", "recorded"), [(0.1, 0.117), (0.5, 0.499), (0.9, 0.8809)])
def test_the_tail_shape_agrees_with_arviz(shape, recorded):
    weights = stats.genpareto.ppf((np.arange(10_000) + 0.5) / 10_000, shape)
    assert pareto_shape(weights) == pytest.approx(recorded, abs=0.005)
    assert np.isnan(pareto_shape(np.ones(1000)))


def test_explain_recovers_the_planted_curves():
    reference, data = pair(20_000)
    result = retilt.fit(reference, to=data)
    explanation = result.explain()
    assert list(explanation.columns.index[:2]) == ["x", "kind"]
    assert explanation.table.share["x"] == pytest.approx(0.25 / (0.25 + 0.13), abs=0.06)
    curve = explanation.curve("x")
    assert np.polyfit(curve.index, curve.log_ratio, 1)[0] == pytest.approx(0.5, abs=0.04)
    kinds = explanation.curve("kind").log_ratio
    assert (kinds - kinds["a"]).to_numpy() == pytest.approx([0, 0.25, 0.5, -0.5], abs=0.08)
    assert explanation.row(3).sum() == pytest.approx(
        result.tilt.log_ratio(reference.iloc[[3]])[0], abs=1e-5
    )
    assert explanation.coefficients is None and explanation.chart().to_dict()["concat"]


def test_coefficient_errors_match_their_spread():
    def theta(seed):
        result = retilt.match(
            mixed(500, 0, seed), to=mixed(400, 0.4, seed + 1000), on=["x", "kind"]
        )
        return result.explain().coefficients.loc[["x", "kind=c"]].to_numpy()

    runs = np.array([theta(seed) for seed in range(150)])
    assert runs[..., 1].mean(axis=0) == pytest.approx(runs[..., 0].std(axis=0), rel=0.15)
