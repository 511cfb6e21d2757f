"""Groups, effects, standard errors and replicates."""

import coverage_study
import numpy as np
import pandas as pd
import pytest
from samples import TARGETS, pair, poll, said, share
from scipy import stats

import retilt
from retilt import InfeasibleError, RetiltError


@pytest.mark.parametrize("name", ["survey", "treated", "average"])
def test_intervals_cover(name):
    assert 0.91 <= coverage_study.coverage(name, 300) <= 0.985


def test_intervals_cover_after_a_fit():
    assert min(coverage_study.coverage(name, 30) for name in ("fit mean", "fit difference")) >= 0.85


def test_a_stratified_clustered_error_by_hand(rng):
    sample = poll(600).assign(y=rng.normal(size=600), psu=np.arange(600) % 10)
    result = retilt.match(sample, to={"sex": {"f": 0.5, "m": 0.5}}, clusters="psu", strata="region")
    residuals = sample.y - sample.groupby("sex").y.transform("mean")
    sums = (residuals * result.weights / 600).groupby([sample.region, sample.psu]).sum()
    estimate = result.mean("y")
    assert estimate.se == pytest.approx(np.sqrt((sums.groupby("region").var() * 10).sum()))
    assert np.diff(estimate.interval())[0] / 2 >= stats.t.ppf(0.975, 27) * estimate.se - 1e-12
    assert result.mean(sample.y.to_numpy()) == estimate


def test_tables_of_shares_and_groups(rng):
    sample = poll().assign(
        vote=rng.choice(["no", "yes"], 1000), y=np.where(rng.random(1000) < 0.1, np.nan, 1.0)
    )
    result = retilt.match(sample, to=TARGETS)
    weights, north = result.weights, (sample.region == "N").to_numpy()
    table = result.mean("vote", by="region")
    assert list(table.columns) == ["value", "se", "low", "high", "rows", "ess"]
    assert table.value["N", "yes"] == pytest.approx(
        share(sample.vote[north], weights[north], "yes")
    )
    assert table.rows["N", "yes"] == north.sum()
    assert result.mean("region").value.to_dict() == pytest.approx(TARGETS["region"])
    assert result.mean("region").se.max() < 1e-9, "a target has no error"
    ages = result.mean("age", by=["region", "sex"]).value
    gaps = result.difference("age", between=("sex", "f", "m"), by="region").value
    assert gaps["S"] == pytest.approx(ages["S", "f"] - ages["S", "m"])
    assert result.mean("y").value == pytest.approx(1) and "missing" in result.mean("y").note
    with pytest.raises(RetiltError, match="two groups"):
        result.difference("age", between="region")


def test_a_difference_uses_the_covariance(rng):
    reference, data = (f.assign(y=5 * f.x + rng.normal(size=len(f))) for f in pair())
    result = retilt.match(reference, to=data, on="x")
    expected = np.sqrt(1 / result.diagnostics.ess + 1 / len(data))
    assert result.difference("y").se == pytest.approx(expected, rel=0.06)
    assert (
        result.difference((reference.y.to_numpy(), data.y.to_numpy())).se
        == result.difference("y").se
    )
    assert result.mean("y").se == pytest.approx(
        np.sqrt(1 / result.diagnostics.ess + 25 / len(data)), rel=0.06
    )


def test_match_within_is_a_loop_over_groups():
    sample, other = (poll(3000, seed).assign(wave=np.arange(3000) % 3) for seed in (0, 1))
    table = pd.DataFrame(
        [(wave, "age", None, 45 + wave) for wave in range(3)],
        columns=["wave", "variable", "level", "target"],
    )
    on = {"on": ["age", "region"]}
    goals = [
        ({"to": TARGETS}, lambda wave: {"to": TARGETS}),
        ({"to": table}, lambda wave: {"to": {"age": 45 + wave}}),
        ({"to": other} | on, lambda wave: {"to": other[other.wave == wave]} | on),
        ({"to": other.drop(columns="wave")} | on, lambda wave: {"to": other} | on),
    ]
    for whole, part in goals:
        result = retilt.match(sample, within="wave", weights="base", **whole)
        assert result.diagnostics.verdict == "good"
        for wave, rows in sample.groupby("wave"):
            assert result.weights[rows.index] == pytest.approx(
                retilt.match(rows, weights="base", **part(wave)).weights, abs=1e-8
            )


def test_an_error_names_the_group():
    sample = poll().assign(wave=np.arange(1000) % 2)
    with pytest.raises(InfeasibleError, match=r"group wave=1.*region=W"):
        retilt.match(sample[(sample.wave == 0) | (sample.region != "W")], to=TARGETS, within="wave")
    with pytest.raises(RetiltError, match="group wave=1"):
        retilt.fit(sample, to=sample[sample.wave == 0], within="wave")


@pytest.mark.parametrize("grouped", [False, True])
def test_fit_within_keeps_the_spectrum(rng, grouped):
    def draw(centre, slope):
        z = rng.normal(centre, 1, 20_000)
        z = z.round().clip(-1, 1) if grouped else z
        return pd.DataFrame({"z": z, "x": rng.normal(slope * z + centre, 1)})

    reference, data = draw(0, 0.2), draw(0.4, 0.5)
    result = retilt.fit(reference, to=data, within="z", categorical=["z"] * grouped)
    assert np.average(reference.z, weights=result.weights) == pytest.approx(
        reference.z.mean(), abs=1e-9 if grouped else 0.025
    )
    line = np.polyfit(reference.z, reference.x, 1, w=np.sqrt(result.weights))
    assert line == pytest.approx([0.5, 0.4], abs=0.05) and result.diagnostics.verdict == "good"


def test_replicates_of_a_match_meet_the_targets(rng):
    sample = poll().assign(y=rng.normal(size=1000), psu=np.arange(1000) // 10)
    result = retilt.match(sample, to=TARGETS, replicates=300, clusters="psu", total=5000)
    lines = result.replicate_weights
    assert lines.shape == (1000, 300) and sample.age @ lines / 5000 == pytest.approx(50)
    assert set((lines == 0).reshape(100, 10, 300).sum(axis=1).ravel()) == {0, 10}
    linearised = retilt.match(sample, to=TARGETS, clusters="psu").mean("y")
    assert result.mean("y").se == pytest.approx(linearised.se, rel=0.15)
    assert result.estimate(lambda w: np.average(sample.y, weights=w)).se == pytest.approx(
        result.mean("y").se
    )


@pytest.mark.parametrize(
    "options", [{}, {"exact": ["x"]}, {"energy": retilt.Linear(["x", "kind"])}]
)
def test_replicates_of_a_fit_carry_to_new_rows(options, tmp_path):
    reference, data = pair()
    result = retilt.fit(reference, to=data, replicates=150, **options)
    error = data.x.std() / np.sqrt(
        len(data)
    )  # x is weighted to the data's mean, and shares its error
    assert result.mean("x").se == pytest.approx(error, rel=0.25)
    result.tilt.save(tmp_path / "m")
    new = pair(60_000)[0]
    applied = retilt.load(tmp_path / "m").apply(new)
    assert applied.replicate_weights.shape == (60_000, 150)
    assert error < applied.mean("x").se < 2.5 * error
    assert applied.replicate_weights.mean() == pytest.approx(applied.weights.mean(), abs=0.02)


def test_failed_replicates_are_counted():
    sample = poll(200)
    sample.loc[:1, "region"] = "E"
    result = retilt.match(
        sample, to={"region": {"N": 0.4, "S": 0.3, "W": 0.28, "E": 0.02}}, replicates=100
    )
    assert (
        3 < result.failed_replicates < 30
        and result.replicate_weights.shape[1] == 100 - result.failed_replicates
    )
    assert f"{result.failed_replicates} of 100 replicates failed" in said(result)
