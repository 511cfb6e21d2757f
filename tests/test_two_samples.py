"""Inputs that break rival reweighters."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from samples import mixed, pair, said, share

import retilt
from retilt import OverlapError, RetiltError, RetiltWarning


@pytest.fixture(scope="module")
def fitted():
    reference, data = pair()
    return reference, data, retilt.fit(reference, to=data)


def test_columns_go_by_name(fitted):
    reference, data, result = fitted
    flipped = reference[reference.columns[::-1]].assign(extra=1.5)
    other = retilt.fit(flipped, to=data[["kind", "x", "count", "size"]].assign(more="z"))
    assert np.array_equal(other.weights, result.weights)
    assert set(other.summary()["left_out"]) == {"extra", "more"}
    assert np.array_equal(result.tilt.ratio(flipped), result.tilt.ratio(reference))
    with pytest.raises(RetiltError, match="'kind'"):
        result.tilt.ratio(reference.drop(columns="kind"))


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, pa.Table.from_pandas, lambda f: f.to_dict("list")]
)
def test_other_frames_give_the_same_weights(fitted, convert):
    reference, data, result = fitted
    assert np.array_equal(retilt.fit(convert(reference), to=convert(data)).weights, result.weights)


def test_arrays_go_by_position(rng):
    reference, data = rng.normal(size=(3000, 2)), rng.normal([0.5, 0], 1, (3000, 2))
    result = retilt.fit(reference, to=data)
    assert np.average(reference[:, 0], weights=result.weights) == pytest.approx(0.5, abs=0.08)
    with pytest.raises(RetiltError, match="position"):
        result.tilt.ratio(np.ones((2, 3)))
    with pytest.raises(RetiltError, match="position"):
        retilt.fit(reference, to=data[:, :1])


@pytest.mark.parametrize("rows", [3000, 40_000])
def test_threads_do_not_change_the_result(rng, rows):
    reference, data = rng.normal(size=(2, rows, 4))
    data = data[np.cos(data.sum(axis=1)) > rng.uniform(-2, 1, rows)]  # the network's job
    found = [retilt.fit(reference, to=data, threads=count).weights for count in (1, 3)]
    assert np.array_equal(*found) and found[0].std() > 0.1


@pytest.mark.parametrize("seed", [1, 2])
def test_like_samples_keep_equal_weights(seed):
    result = retilt.fit(mixed(20_000, 0, 1), to=mixed(20_000, 0, seed))
    found = result.diagnostics
    assert found.ess > 0.99 * 20_000 and found.differs is False and found.verdict == "good"


def test_like_samples_of_categories_alone_do_not_differ(rng):
    reference, data = (pd.DataFrame(rng.integers(5, size=(20_000, 4))).astype(str) for _ in "ab")
    found = retilt.fit(reference, to=data).diagnostics
    assert found.ess > 0.99 * 20_000 and not found.differs


def test_one_category():
    reference = pd.DataFrame({"kind": np.repeat(list("abcd"), 2500)})
    data = pd.DataFrame({"kind": np.repeat(list("abcd"), [1000, 2000, 3000, 4000])})
    weights = retilt.fit(reference, to=data).weights
    found = [share(reference.kind, weights, level) for level in "abcd"]
    assert found == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.004)


@pytest.mark.parametrize("energy", [None, retilt.Linear(["x0"])])
def test_negative_weights_in_the_reference(rng, energy):
    x, signs = rng.normal(size=30_000), np.where(np.arange(30_000) % 3, 1.0, -1.0)
    weights = retilt.fit(x, to=rng.normal(0.5, 1, 30_000), weights=signs, energy=energy).weights
    mean = np.average(x, weights=weights)
    assert abs(mean - 0.5) < 3 * np.linalg.norm(weights * (x - mean)) / weights.sum()
    assert np.array_equal(np.sign(weights), signs)


@pytest.mark.parametrize("seed", range(4))
def test_sweights_recover_the_signal(seed):
    rng = np.random.default_rng(seed)
    x = np.r_[rng.normal(0.5, 0.7, 5000), rng.normal(0, 1.5, 15_000)]
    signed = np.r_[
        rng.choice([1.2, -0.6], 5000, p=[8 / 9, 1 / 9]),
        rng.choice([1.2, -0.6], 15_000, p=[1 / 3, 2 / 3]),
    ]
    reference = rng.normal(0, 1.5, 20_000)
    weights = retilt.fit(reference, to=x, to_weights=signed).weights
    mean = np.average(reference, weights=weights)
    width = np.sqrt(np.average((reference - mean) ** 2, weights=weights))
    assert abs(mean - 0.5) < 3 * np.linalg.norm(signed * (x - 0.5)) / signed.sum()
    assert (
        abs(width - 0.7) < 3 * np.linalg.norm(signed * ((x - 0.5) ** 2 - 0.49)) / signed.sum() / 1.4
    )


@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_the_scale_of_the_weights_does_not_matter(fitted, rng, factor):
    reference, data, _ = fitted
    start = rng.uniform(0.5, 2, len(reference))
    plain, scaled = (
        retilt.fit(reference, to=data, weights=start * f).weights / f for f in (1, factor)
    )
    assert scaled == pytest.approx(plain, rel=1e-4)
    assert plain.sum() == pytest.approx(start.sum())


@pytest.mark.parametrize("change", [lambda x: x * 1e6, lambda x: x + 1e9])
def test_the_scale_of_a_column_does_not_matter(fitted, change):
    reference, data, result = fitted
    other = retilt.fit(reference.assign(x=change(reference.x)), to=data.assign(x=change(data.x)))
    assert other.weights == pytest.approx(result.weights, rel=1e-3)


@pytest.mark.parametrize("sizes", [(60_000, 1000), (1000, 60_000)])
def test_imbalance_is_no_part_of_the_ratio(rng, sizes):
    result = retilt.fit(rng.normal(size=sizes[0]), to=rng.normal(0.4, 1, sizes[1]))
    assert result.weights.mean() == pytest.approx(1)
    assert result.tilt.ratio(rng.normal(size=50_000)).mean() == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"energy": retilt.Linear(["x"])},
        {"energy": retilt.Linear(["x"]), "method": "maxent"},
        {"method": "maxent"},
        {"exact": "x"},
    ],
)
def test_disjoint_samples_have_no_weights(rng, options, tmp_path):
    reference = pd.DataFrame({"x": np.linspace(0, 1, 2000)})
    result = retilt.fit(reference, to=pd.DataFrame({"x": np.linspace(2, 3, 2000)}), **options)
    with pytest.raises(OverlapError, match=r"'x'.*\(2 to 3\).*\(0 to 1\)"):
        _ = result.weights
    with pytest.raises(OverlapError):
        _ = result.tilt.apply(reference).weights
    assert result.diagnostics.verdict == "unusable" and result.summary()[
        "uncovered"
    ] == pytest.approx(1)


def test_samples_that_are_disjoint_only_jointly_have_no_weights(rng):
    reference, data = rng.uniform(-1, 1, (2, 5000, 2))
    reference[:, 1] = np.abs(reference[:, 1]) * np.sign(reference[:, 0])
    data[:, 1] = -np.abs(data[:, 1]) * np.sign(data[:, 0])
    with pytest.raises(OverlapError):
        _ = retilt.fit(reference, to=data).weights


@pytest.mark.parametrize("column", ["x", "kind"])
def test_a_tenth_of_the_data_is_uncovered(rng, column):
    reference, data = (
        pd.DataFrame({"x": rng.random(10_000), "kind": rng.choice(["a", "b"], 10_000)})
        for _ in "ab"
    )
    data.loc[:999, column] = rng.uniform(1, 1.2, 1000) if column == "x" else "new"
    result = retilt.fit(reference, to=data)
    assert result.diagnostics.uncovered == pytest.approx(0.1, abs=0.005)
    assert result.diagnostics.ess > 9900, "the edge must not stand in for what lies beyond it"
    assert ("'x' is above" if column == "x" else "'new'") in said(result)
    assert "describes the rest" in result.mean("x").note


def test_a_corner_that_the_reference_lacks_is_named(rng):
    reference, data = (pd.DataFrame(rng.random((20_000, 3)), columns=list("uvw")) for _ in "ab")
    found = retilt.fit(reference[(reference.u < 0.7) | (reference.v < 0.7)], to=data).diagnostics
    assert found.uncovered == pytest.approx(0.09, abs=0.02)
    assert (
        "'u'" in found.uncovered_where
        and "'v'" in found.uncovered_where
        and "'w'" not in found.uncovered_where
    )


def test_a_level_that_the_data_lacks():
    reference, data = pair()
    result = retilt.fit(reference, to=data[data.kind != "d"])
    own = result.weights[reference.kind == "d"]
    assert own.min() > 0 and own.max() < 0.05 and "'d'" in said(result)


def test_an_unseen_level_is_no_evidence(fitted):
    reference, _, result = fitted
    rows = reference.head(50)
    with pytest.warns(RetiltWarning, match="50 row.*'zebra'"):
        found = result.tilt.ratio(rows.assign(kind="zebra"))
    shares = reference.kind.value_counts(normalize=True)
    assert found == pytest.approx(
        sum(p * result.tilt.ratio(rows.assign(kind=k)) for k, p in shares.items())
    )
    with pytest.warns(RetiltWarning, match="missing"):
        assert np.isfinite(result.tilt.ratio(rows.assign(x=np.nan))).all()


LABELS = {
    "row": lambda n, start: np.arange(n),
    "serial": lambda n, start: np.random.default_rng(0).permutation(n) + start,
    "code": lambda n, start: [f"u{k + start}" for k in range(n)],
    "when": lambda n, start: (
        pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(n) + start, "min")
    ),
}


@pytest.mark.parametrize("name", LABELS)
def test_row_labels_never_decide_the_weights(name):
    reference, data = mixed(3000, 0, 1), mixed(2000, 0.5, 2)
    make = LABELS[name]
    result = retilt.fit(
        reference.assign(**{name: make(3000, 0)}), to=data.assign(**{name: make(2000, 1500)})
    )
    assert np.array_equal(result.weights, retilt.fit(reference, to=data).weights)
    assert result.diagnostics.verdict == "caution" and repr(name) in said(result)


def test_an_unsorted_timestamp_is_named(rng):
    reference, data = pair()
    start = pd.Timestamp("2024-01-01")
    for frame, days in ((reference, 30), (data, 20)):
        frame["when"] = start + pd.to_timedelta(rng.integers(days * 86_400, size=len(frame)), "s")
    result = retilt.fit(reference, to=data)
    assert result.diagnostics.verdict == "caution" and "'when'" in " ".join(
        result.diagnostics.reasons
    )


@pytest.mark.parametrize(
    "energy", [None, retilt.Trees(), retilt.Network(), retilt.Linear(["x", "kind"])]
)
def test_a_row_does_not_depend_on_its_batch(energy):
    reference, data = pair()
    tilt, rows = retilt.fit(reference, to=data, energy=energy).tilt, mixed(20_000, 0, 5)
    whole = tilt.log_ratio(rows)
    chunks = np.concatenate(
        [tilt.log_ratio(rows.iloc[k : k + 777]) for k in range(0, len(rows), 777)]
    )
    assert chunks == pytest.approx(whole, abs=1e-5)
    assert [tilt.log_ratio(rows.iloc[[k]])[0] for k in range(30)] == pytest.approx(
        whole[:30], abs=1e-5
    )


def test_applying_far_from_training_is_reported(fitted):
    reference, data, result = fitted
    rows = mixed(4000, 0, 7)
    like = result.tilt.apply(rows, weights=np.full(4000, 2.0))
    assert (
        like.weights == pytest.approx(2 * result.tilt.ratio(rows))
        and like.diagnostics.verdict == "good"
    )
    assert result.tilt.apply(rows, total=10).weights.sum() == pytest.approx(10)
    far = result.tilt.apply(rows.assign(x=rows.x + 4))
    assert far.diagnostics.outside == pytest.approx(
        (rows.x + 4 > max(data.x.max(), reference.x.max())).mean(), abs=0.01
    )
    assert far.diagnostics.total_change == pytest.approx(far.weights.mean() - 1)
    assert "drifted" in said(far) and "outside the training range of 'x'" in said(far)


def test_rain(rng):
    reference, data = (
        pd.DataFrame({"rain": rng.exponential(3, 20_000) * (rng.random(20_000) > dry)})
        for dry in (0.04, 0.44)
    )
    result = retilt.fit(reference, to=data)
    assert result.diagnostics.verdict == "caution"
    assert "spike at exactly 0" in said(result) and "cannot move values" in said(result)


@pytest.mark.parametrize("digits", [0, 1])
def test_rounding_on_one_side_is_no_difference(rng, digits):
    reference, data = rng.normal(40, 8, 20_000), rng.normal(42, 8, 20_000).round(digits)
    result = retilt.fit(reference, to=data)
    assert result.diagnostics.ess_share == pytest.approx(np.exp(-1 / 16), abs=0.03)
    assert np.average(reference, weights=result.weights) == pytest.approx(42, abs=0.2)


ODD_TABLES = {
    "one column": lambda f: f[["x"]],
    "constant": lambda f: f.assign(c=7.0, t="same"),
    "only constant": lambda f: f.assign(c=7.0)[["c"]],
    "all missing": lambda f: f.assign(gone=np.nan, none=None),
    "twins": lambda f: f.assign(again=f.x),
    "20 rows": lambda f: f.head(20),
    "3 rows": lambda f: f.head(3)[["x"]],
    "huge": lambda f: f.assign(x=f.x * 1e100),
}


@pytest.mark.parametrize("name", ODD_TABLES)
def test_odd_tables_fit(name, tmp_path):
    reference, data = map(ODD_TABLES[name], pair(1000))
    result = retilt.fit(reference, to=data)
    assert (result.weights > 0).all() and result.weights.mean() == pytest.approx(1)
    assert result.summary()["rows"] == len(reference)
    assert result.explain().table.share.sum() == pytest.approx(1 if result.weights.std() else 0)


def test_bad_input_names_the_column_and_the_row():
    reference, data = pair(100)
    spoiled = reference.assign(w=1.0)
    spoiled.loc[7, ["x", "w"]] = np.inf, np.nan
    with pytest.raises(RetiltError, match=r"'x'.*infinite.*row 7"):
        retilt.fit(spoiled, to=data)
    with pytest.raises(RetiltError, match=r"'w'.*NaN.*row 7"):
        retilt.fit(spoiled.drop(columns="x"), to=data, weights="w")
    with pytest.raises(RetiltError, match=r"'w'.*sum to 0.*row 1"):
        retilt.fit(reference, to=data.assign(w=[1, -1] * 50), to_weights="w")
    with pytest.raises(RetiltError, match="no rows in the data"):
        retilt.fit(reference, to=data.head(0))
    with pytest.raises(RetiltError, match=r"no shared column.*'x'.*'y'"):
        retilt.fit(reference, to=pd.DataFrame({"y": [1, 2]}))
    with pytest.raises(RetiltError, match="another order"):
        retilt.fit(reference, to=data, weights=pd.Series(1.0, reference.index[::-1]))


@pytest.mark.parametrize(
    "options",
    [
        {"method": "mle"},
        {"seed": -1},
        {"threads": 0},
        {"total": -1},
        {"cap": 0.5},
        {"energy": "trees"},
        {"energy": []},
        {"replicates": 1},
        {"on": ["nope"]},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(RetiltError, match=f"{next(iter(options))}=|'nope'"):
        retilt.fit(mixed(50, 0, 1), to=mixed(50, 0, 2), **options)


def test_two_spellings_get_one_reading_or_an_error(fitted):
    reference, data, result = fitted
    respelled = data.assign(count=data["count"].astype(str), kind=" " + data.kind.str.upper())
    assert np.array_equal(retilt.fit(reference, to=respelled).weights, result.weights)
    with pytest.raises(
        RetiltError, match=r"'count' holds numbers in the reference.*text in the data.*'few'"
    ):
        retilt.fit(reference, to=data.assign(count="few"))
    with pytest.raises(RetiltError, match=r"'a' in the reference and 'A', 'a' in the data"):
        retilt.fit(reference, to=data.assign(kind=np.where(data.x > 2, "A", data.kind)))


def test_fancy_types_equal_plain_ones():
    def plain(frame):
        return frame.assign(
            flag=(frame.x > 0.3) * 1.0,
            count=frame["count"].where(frame["size"].notna()),
            day=frame["count"] * 86_400.0,
        )

    def fancy(frame):
        frame = plain(frame)
        return frame.assign(
            flag=frame.flag.astype(bool),
            count=frame["count"].astype("Int64"),
            day=pd.to_datetime(frame.day, unit="s"),
            kind=pd.Categorical(frame.kind, list("zdcbay")),
        ).set_axis([0] * len(frame))

    found = [retilt.fit(dress(pair()[0]), to=dress(pair()[1])).weights for dress in (plain, fancy)]
    assert np.array_equal(*found)


def test_clusters_are_not_mistaken_for_a_difference(rng):
    def clustered(first):
        centres = rng.normal(size=(60, 3))
        frame = pd.DataFrame(np.repeat(centres, 100, axis=0) + rng.normal(0, 0.1, (6000, 3)))
        return frame.assign(site=first + np.arange(6000) // 100)

    found = retilt.fit(clustered(0), to=clustered(100), clusters="site").diagnostics
    assert found.ess_share > 0.9 and not found.differs


def test_memory_stays_small():
    script = """
import numpy as np, retilt, re
x = np.random.default_rng(0).normal(size=(150_000, 24))
retilt.fit(x[:75_000], to=x[75_000:] * 0.95 + 0.05).weights
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    if sys.platform != "linux":
        pytest.skip("reads Linux's record of peak memory")
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 1_000_000
