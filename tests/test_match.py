"""Targets: closed forms, R's recorded values, and inputs that break rival tools."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import TARGETS, pair, poll, said, share

import retilt
from retilt import InfeasibleError, RetiltError, RetiltWarning
from retilt.observables import bins, levels, power, product


def assert_met(sample, weights, targets=TARGETS):
    for name, target in targets.items():
        if isinstance(target, dict):
            for level, amount in target.items():
                assert share(sample[name], weights, level) == pytest.approx(
                    amount / sum(target.values()), abs=1e-10
                )
        else:
            assert np.average(sample[name], weights=weights) == pytest.approx(target, rel=1e-9)


def test_jaynes_die():
    weights = retilt.match({"face": np.arange(1, 7)}, to={"face": 4.5}, total=1).weights
    assert weights == pytest.approx([0.0544, 0.0788, 0.1142, 0.1654, 0.2398, 0.3475], abs=5e-5)


def test_raking_equals_iterative_proportional_fitting():
    sample, margins = poll(), {name: TARGETS[name] for name in ("region", "sex")}
    naive = sample.base.copy()
    for _ in range(200):
        for name, target in margins.items():
            naive *= (
                sample[name].map(target)
                * sample.base.sum()
                / naive.groupby(sample[name]).transform("sum")
            )
    assert retilt.match(sample, to=margins, weights="base").weights == pytest.approx(
        naive, rel=1e-10
    )


def test_the_squared_loss_is_the_regression_estimator():
    sample = poll()
    x, start = np.c_[np.ones(1000), sample.age], sample.base.to_numpy()
    gap = start.sum() * np.array([1, 50]) - start @ x
    expected = start * (1 + x @ np.linalg.solve((x.T * start) @ x, gap))
    assert retilt.match(
        sample, to={"age": 50}, weights="base", loss="ols"
    ).weights == pytest.approx(expected)


def school_targets(case):
    totals = case["target_totals"]
    return {k: v if isinstance(v, dict) else v / totals["N"] for k, v in totals.items() if k != "N"}


@pytest.mark.parametrize(
    "name", ["raking", "linear", "raking_bounded", "raking_margins", "poststratify"]
)
def test_r_survey(shared, name):
    sample = pd.read_csv(shared / "survey/apiclus1.csv")
    case = json.loads((shared / "survey/expected.json").read_text())["api"]["cases"][name]
    options = {
        "weights": "pw",
        "bounds": case["bounds"],
        "loss": "squared" if name == "linear" else "log",
    }
    for clusters, key in ((None, "se_independent"), ("dnum", "se_clustered")):
        result = retilt.match(sample, to=school_targets(case), clusters=clusters, **options)
        assert result.weights == pytest.approx(
            pd.read_csv(shared / "survey/weights.csv")[name], rel=1e-6
        )
        assert tuple(result.mean("api00")) == pytest.approx(
            (case["mean_api00"], case[key]), rel=1e-6
        )


def test_the_school_surveys_tightest_bound_and_replicates(shared):
    sample = pd.read_csv(shared / "survey/apiclus1.csv")
    case = json.loads((shared / "survey/expected.json").read_text())["api"]["cases"]["raking"]
    with pytest.raises(InfeasibleError, match=r"1\.5933") as caught:
        retilt.match(sample, to=school_targets(case), weights="pw", bounds=(0, 1.5))
    assert caught.value.bounds == pytest.approx((0, 1.5933045), abs=1e-6)
    result = retilt.match(sample, to=school_targets(case), weights="pw", replicates=500)
    assert result.mean("api00").se == pytest.approx(case["se_independent"], rel=0.15)


def test_lalonde():
    from causaldata import cps_mixtape, nsw_mixtape

    controls, treated = (
        source.load_pandas().data.eval("u74 = re74 == 0").eval("u75 = re75 == 0")
        for source in (cps_mixtape, nsw_mixtape)
    )
    treated = treated[treated.treat == 1]
    names = ["age", "educ", "black", "hisp", "marr", "nodegree", "re74", "re75", "u74", "u75"]
    skipped = [
        ("black", "hisp"),
        ("re74", "u74"),
        ("re75", "u75"),
        ("educ", "nodegree"),
        ("re74", "re75"),
    ]
    products = [
        product(a, b) for k, a in enumerate(names) for b in names[k + 1 :] if (a, b) not in skipped
    ]
    hainmueller = [*names, power("age", 2), power("educ", 2), *products]
    assert len(hainmueller) == 52
    for on, effect in ((names[:8], 1270.7349), (hainmueller, 1571.3680)):
        assert retilt.match(controls, to=treated, on=on).difference("re78").value == pytest.approx(
            effect, abs=1e-4
        )


def test_counts_percentages_and_tables_agree():
    sample = poll()
    expected = retilt.match(sample, to=TARGETS).weights
    assert_met(sample, expected)
    assert expected.mean() == pytest.approx(1)
    counts = {
        "age": 50,
        "sex": {"m": "50%", "f": "50%"},
        "region": {"W": 2500, "S": 3500, "N": 4000},
    }
    assert retilt.match(sample, to=counts).weights == pytest.approx(10 * expected)
    lines = [("region", "N", 40), ("region", "S", 35), ("region", "W", 25), ("age", None, 50)]
    table = pd.DataFrame(
        [*lines, ("sex", "f", 0.5), ("sex", "m", 0.5)], columns=["variable", "level", "target"]
    )
    assert retilt.match(sample, to=table).weights == pytest.approx(expected)


def test_margins_must_agree_on_the_total():
    with pytest.raises(RetiltError, match=r"'region' sum to 1,000.*'sex' to 1,100"):
        retilt.match(
            poll(), to={"region": {"N": 400, "S": 350, "W": 250}, "sex": {"f": 550, "m": 550}}
        )
    for sex in ({"f": 0.5, "m": 0.4}, {"f": 50, "m": 40}):
        with pytest.raises(RetiltError, match=r"'sex' sum to (0.9|90).*'region' to 1"):
            retilt.match(poll(), to=TARGETS | {"sex": sex})


@pytest.mark.parametrize("sex", [{"f": 0.499, "m": 0.5}, {"f": 50.1, "m": 50}])
def test_rounded_shares_are_rescaled(sex):
    result = retilt.match(poll(), to={"sex": sex})
    assert_met(poll(), result.weights, {"sex": sex})
    assert "rescaled" in said(result) and result.weights.sum() == pytest.approx(1000)


def test_levels_without_rows_or_targets():
    sample = poll()
    with pytest.raises(InfeasibleError, match=r"region=E.*Merge") as caught:
        retilt.match(sample, to={"region": {"N": 0.4, "S": 0.3, "W": 0.2, "E": 0.1}})
    assert caught.value.conflict == ["region=E"]
    merged = retilt.match(sample, to={"region": {"N": 0.4, "S|W|E": 0.6}}).weights
    assert (
        share(sample.region, merged, "N") == pytest.approx(0.4)
        and len(np.unique(merged.round(9))) == 2
    )
    with pytest.raises(RetiltError, match="'W', with no target"):
        retilt.match(sample, to={"region": {"N": 0.5, "S": 0.5}})
    with pytest.raises(RetiltError, match="twice"):
        retilt.match(sample, to={"region": {"N|S": 0.5, "S|W": 0.5}})
    with pytest.raises(InfeasibleError, match="region=E"):
        retilt.match(sample, to=sample.replace({"W": "E"}), on="region")


@pytest.mark.parametrize("loss", ["log", "squared"])
def test_zeros_stay_zero(loss):
    sample, targets = poll(), TARGETS | {"region": {"N": 0.5, "S": 0.5, "W": 0}}
    start = np.where(np.arange(1000) % 7, sample.base, 0)
    result = retilt.match(sample, to=targets, weights=start, loss=loss)
    assert np.array_equal(result.weights == 0, (sample.region == "W") | (start == 0))
    assert_met(sample, result.weights, targets)
    assert start * result.tilt.ratio(sample) == pytest.approx(result.weights)
    assert result.mean("base").se > 0


@pytest.mark.parametrize("kind", [int, float, str])
def test_levels_go_by_value(kind):
    sample = pd.DataFrame({"k": np.array([1, 1, 2, 3, 10]).astype(kind)})
    weights = retilt.match(
        sample, to={"k": {"10": 0.1, 3.0: 0.2, "2.0": 0.3, 1: 0.4}}, total=1
    ).weights
    assert weights == pytest.approx([0.2, 0.2, 0.3, 0.2, 0.1])


def test_missing_values_keep_their_share():
    sample = poll()
    sample.loc[:99, "sex"], sample["age"] = None, sample.age.where(sample.index >= 50)
    weights = retilt.match(sample, to=TARGETS).weights
    assert weights[:100].sum() == pytest.approx(100) and weights[:50].sum() == pytest.approx(50)
    assert share(sample.sex, weights, "f") == pytest.approx(0.45)
    assert np.average(sample.age[50:], weights=weights[50:]) == pytest.approx(50)
    named = retilt.match(sample, to={"sex": {"f": 0.4, "m": 0.4, None: 0.2}}).weights
    assert named[:100].sum() == pytest.approx(200)


def test_the_smallest_conflict_is_named():
    sample = poll()
    sample["coast"] = np.where(sample.region == "N", "yes", "no")
    targets = TARGETS | {"coast": {"yes": 0.6, "no": 0.4}}
    with pytest.raises(InfeasibleError, match="'region', 'coast'") as caught:
        retilt.match(sample, to=targets)
    assert caught.value.conflict == ["region", "coast"]
    # Each share may move by tolerance * 0.5, and together they must close a gap of 0.2.
    assert caught.value.tolerance == pytest.approx(0.2, abs=0.003)
    assert retilt.match(sample, to=targets, tolerance=caught.value.tolerance).weights.min() > 0


def test_a_mean_out_of_range():
    with pytest.raises(InfeasibleError, match=r"'age' is 95.*18 to 89"):
        retilt.match(poll(), to=TARGETS | {"age": 95})


@pytest.mark.parametrize("rows", [1000, 6000])
@pytest.mark.parametrize(
    "limit", [{"bounds": (0, 1.1)}, {"bounds": (0.95, 5)}, {"bounds": (0.99, 1.01)}, {"cap": 1.05}]
)
def test_the_tightest_limits_are_given(rows, limit):
    sample, (name,) = poll(rows), limit
    with pytest.raises(InfeasibleError) as caught:
        retilt.match(sample, to=TARGETS, weights="base", **limit)
    tightest = np.array(getattr(caught.value, name))
    step = np.array([-1e-3, 1e-3]) if name == "bounds" else 1e-3
    assert_met(
        sample,
        retilt.match(
            sample, to=TARGETS, weights="base", **{name: (tightest + step).tolist()}
        ).weights,
    )
    with pytest.raises(InfeasibleError):
        retilt.match(sample, to=TARGETS, weights="base", **{name: (tightest - 3 * step).tolist()})


def test_redundant_targets_change_nothing():
    sample = poll()
    joint = {(r, s): p / 2 for r, p in TARGETS["region"].items() for s in "fm"}
    alone = retilt.match(sample, to={("region", "sex"): joint, "age": 50}).weights
    assert retilt.match(sample, to={("region", "sex"): joint} | TARGETS).weights == pytest.approx(
        alone, rel=1e-9
    )


def test_small_types_need_no_scaling(rng):
    def people(rows, lift):
        age = rng.integers(18, 100 + lift, rows).clip(max=99).astype(np.int8)
        pay = rng.lognormal(10 + lift / 50, 0.6, rows).astype(np.float32)
        return pd.DataFrame(
            {"age": age, "pay": pay, "flag": (rng.random(rows) < 0.3).astype(np.int8)}
        )

    sample, target = people(5000, 0), people(800, 5)
    terms = [
        ("age",),
        ("pay",),
        ("flag",),
        ("age", "age"),
        ("pay", "pay"),
        ("age", "pay"),
        ("pay", "flag"),
        ("flag", "flag"),
    ]
    weights = retilt.match(sample, to=target, on=[product(*term) for term in terms]).weights
    for term in terms:
        own, wanted = (frame[list(term)].astype(float).prod(axis=1) for frame in (sample, target))
        assert abs(np.average(own, weights=weights) - wanted.mean()) < 1e-10 * own.std()


def test_codes_are_read_as_numbers_with_a_message(rng):
    sample, target = (
        pd.DataFrame({"region": rng.choice([1, 2, 3, 4], 900, p=p)})
        for p in (None, [0.4, 0.1, 0.1, 0.4])
    )
    with pytest.warns(RetiltWarning, match=r"looks like a category.*categorical=\['region'\]"):
        retilt.match(sample, to=target, on="region")
    for options in ({"on": "region", "categorical": "region"}, {"on": levels("region")}):
        weights = retilt.match(sample, to=target, **options).weights
        assert share(sample.region, weights, 2) == pytest.approx((target.region == 2).mean())


def test_a_sample_needs_on_and_the_rest_is_still_diagnosed():
    reference, data = pair()
    with pytest.raises(RetiltError, match="on="):
        retilt.match(reference, to=data)
    result = retilt.match(reference, to=data, on=["size", bins("x", [0, 1])], total="data")
    assert share(reference.x > 1, result.weights, True) == pytest.approx((data.x > 1).mean())
    assert share(reference["size"].isna(), result.weights, True) == pytest.approx(
        data["size"].isna().mean()
    )
    assert set(result.diagnostics.balance.query("not used").column) == {"count", "kind"}


def test_thousands_of_levels(rng):
    sample = pd.DataFrame(
        {
            "area": rng.integers(3000, size=60_000),
            "age": rng.integers(7, size=60_000),
            "x": rng.normal(size=60_000),
        }
    )
    true = rng.lognormal(0, 0.4, 60_000)
    targets = {name: pd.Series(true).groupby(sample[name]).sum() for name in ("area", "age")}
    result = retilt.match(sample, to=targets | {"x": 0.1})
    assert pd.Series(result.weights).groupby(sample.area).sum().to_numpy() == pytest.approx(
        targets["area"].to_numpy(), rel=1e-6
    )
    assert result.mean("x").se < 1e-6


@given(
    st.integers(0, 10_000),
    st.sampled_from(["log", "squared"]),
    st.floats(0, 0.8),
    st.floats(1.2, 4),
    st.sampled_from([None, 2.0, 3.0]),
    st.sampled_from([0, 0, 0.03]),
)
def test_whatever_is_returned_meets_every_target_and_limit(seed, loss, low, high, cap, tolerance):
    sample = poll(150, seed)
    try:
        weights = retilt.match(
            sample,
            to=TARGETS,
            weights="base",
            loss=loss,
            bounds=(low, high),
            cap=cap,
            tolerance=tolerance,
        ).weights
    except InfeasibleError as error:
        assert error.bounds or error.cap or error.conflict
        return
    ratios = weights / sample.base
    assert low - 1e-9 <= ratios.min() and ratios.max() <= high + 1e-9
    assert weights.max() <= (cap or np.inf) * weights.mean() + 1e-8
    for values, target in (
        (sample.age, 50),
        (sample.region == "S", 0.35),
        (sample.sex == "f", 0.5),
    ):
        spread = np.sqrt(np.cov(values, aweights=sample.base, bias=True))
        assert abs(np.average(values, weights=weights) - target) <= (tolerance + 1e-9) * spread


@given(st.integers(0, 10_000), st.sampled_from(["log", "squared"]), st.sampled_from([0, 0.01]))
def test_targets_that_some_weights_meet_are_never_refused(seed, loss, tolerance):
    rng, sample = np.random.default_rng(seed), poll(80, seed)
    true = np.where(sample.age + rng.normal(0, 8, 80) > 55, 1.9, 0.3)
    true /= true.mean()
    result = retilt.match(
        sample,
        to=sample,
        to_weights=true,
        on=["age", "region", "sex", "base"],
        bounds=(true.min(), true.max()),
        loss=loss,
        tolerance=tolerance,
    )
    assert result.weights.sum() == pytest.approx(80)


def test_fit_can_hit_averages_exactly_under_a_cap():
    reference, data = pair()
    result = retilt.fit(reference, to=data, exact=["x", "kind"], cap=3)
    assert_met(
        reference, result.weights, {"x": data.x.mean(), "kind": data.kind.value_counts().to_dict()}
    )
    assert result.weights.max() == pytest.approx(3) and result.tilt.apply(
        reference
    ).weights.max() == pytest.approx(3)
    capped = retilt.fit(reference, to=data, cap=2).weights
    assert capped.max() == pytest.approx(2) and capped.mean() == pytest.approx(1)


def test_match_imports_nothing_heavy():
    script = """
import sys, retilt
assert "numpy" not in sys.modules
str(retilt.match({"x": [1, 2, 3.5]}, to={"x": 2}))
str(retilt.match({"x": [1, 2, 3.5]}, to={"x": [2, 3]}, on="x"))
print([name for name in ("numba", "sklearn", "scipy") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
