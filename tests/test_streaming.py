"""Files in pieces, and Dask: the same results as in memory, with little memory."""

import errno
import os
import pickle

import numpy as np
import pandas as pd
import pytest
from samples import TARGETS, mixed, poll, said
from tasks import load

import retilt
from retilt import RetiltError
from retilt.observables import bins, power
from retilt.streaming import listing, memory, parts

SMALL = "501MB"


@pytest.fixture(autouse=True)
def little_room(monkeypatch, tmp_path):
    """SMALL then holds about 3,000 rows, in pieces of 1,024."""
    monkeypatch.setattr(memory, "PROGRAM_BYTES", 499.5e6)
    monkeypatch.setattr(parts, "PIECE_ROWS", 1024)
    monkeypatch.setattr(parts, "PIECE_BYTES", 50_000)
    monkeypatch.setattr(listing, "PART_ROWS", 3000)
    monkeypatch.chdir(tmp_path)


def scatter(frame, folder, suffix="parquet"):
    """Uneven files, one of them empty, each with its own order of columns."""
    os.mkdir(folder)
    ends = (np.array([0, 0.02, 0.02, 0.3, 0.9, 1]) * len(frame)).astype(int)
    for k, number in enumerate([1, 2, 3, 10, 11]):
        part = frame.iloc[ends[k] : ends[k + 1]][np.roll(frame.columns, k)]
        name = f"{folder}/part-{number}.{suffix}"
        if suffix == "parquet":
            part.to_parquet(name, row_group_size=2000)
        else:
            part.to_csv(name, index=False)
    return folder


def awkward_poll():
    """Sorted, with missing answers, a level of two rows, and one huge base weight."""
    sample = poll(20_000).sort_values(["region", "age"], ignore_index=True)
    sample = sample.assign(wave=np.arange(20_000) % 3, age=sample.age.mask(sample.index % 31 == 0))
    sample.loc[::17, "sex"] = None
    sample.loc[19_990:19_995, "region"] = "Z"
    sample.loc[5000, "base"] = 60
    return sample, TARGETS | {"region": {"N": 0.4, "S": 0.35, "W": 0.2497, "Z": 0.0003}}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"loss": "squared", "total": 7},
        {"bounds": (0.7, 1.7)},
        {"cap": 2.5},
        {"tolerance": 0.03},
        {"within": "wave"},
    ],
    ids=str,
)
def test_match_from_files_equals_match_in_memory(options):
    sample, targets = awkward_poll()
    if "tolerance" in options:  # a spread, where values are missing, depends on their stand-in
        sample = sample.fillna({"age": 40})
    stages = []
    held = retilt.match(sample, to=targets, weights="base", **options)
    streamed = retilt.match(
        scatter(sample, "poll"), to=targets, weights="base", memory=SMALL, progress=stages.append,
        **options,
    )  # fmt: skip
    assert "subsample" in said(streamed) and 5 < len(stages) < 60
    assert streamed.weights == pytest.approx(held.weights, rel=1e-8)
    assert streamed.diagnostics.ess == pytest.approx(held.diagnostics.ess)
    assert streamed.tilt.ratio(sample) == pytest.approx(held.tilt.ratio(sample), rel=1e-8)


@pytest.mark.parametrize("suffix", ["parquet", "csv", "csv.gz"])
def test_match_to_a_streamed_sample(suffix):
    reference, data = mixed(15_000, 0, 1).sort_values("x"), mixed(12_000, 0.3, 2)
    on = ["x", power("x", 2), "size", "kind", bins("count", [2, 4, 10])]
    held = retilt.match(reference, to=data, on=on)
    paths = scatter(reference, "a", suffix) + "/*", scatter(data, "b", suffix)
    streamed = retilt.match(paths[0], to=paths[1], on=on, memory=SMALL)
    assert streamed.weights == pytest.approx(held.weights, rel=1e-8)
    assert streamed.summary()["data_rows"] == 12_000


def test_rows_that_fit_give_the_result_in_memory():
    reference, data = mixed(1500, 0, 1), mixed(1500, 0.5, 2)
    held = retilt.fit(reference, to=data, replicates=2)
    read = retilt.fit(scatter(reference, "a"), to=scatter(data, "b"), replicates=2, memory="1GB")
    assert np.array_equal(read.weights, held.weights)
    read.write("out.parquet")
    written = pd.read_parquet("out.parquet")
    assert np.array_equal(written.retilt_weight_rep2, held.replicate_weights[:, 1])


def test_more_rows_mean_less_error(monkeypatch):
    monkeypatch.setattr(parts, "PIECE_ROWS", 20_000)
    task, stages = load("gaussian", 300_000), []
    paths = scatter(task.reference.sort_values("x0"), "a"), scatter(task.data, "b")
    result = retilt.fit(paths[0], to=paths[1], memory="520MB", progress=stages.append)
    assert "subsample of 40," in said(result) and sum("Pass" in s for s in stages) < 40
    # A fit to 40,000 rows errs by about 4 millinats, and one to all of them by 0.7.
    assert task.error(result.tilt.log_ratio(task.test)) < 1.5
    order = np.argsort(np.argsort(task.reference.x0.to_numpy()))
    assert task.weights_error(result.weights[order]) < 2
    assert result.weights.mean() == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize("method", ["nce", "maxent"])
def test_a_linear_energy_is_fitted_to_all_rows(method):
    reference, data = mixed(15_000, 0, 1), mixed(9000, 0.3, 2)
    options = {"energy": retilt.Linear(["x", "kind"], penalty=0.01), "method": method}
    held = retilt.fit(reference, to=data, **options)
    streamed = retilt.fit(scatter(reference, "a"), to=scatter(data, "b"), memory=SMALL, **options)
    assert streamed.weights == pytest.approx(held.weights, rel=1e-4)


def test_exact_targets_caps_and_groups_hold_on_all_rows():
    reference, data = mixed(15_000, 0, 1), mixed(9000, 0.3, 2)
    paths = scatter(reference, "a"), scatter(data, "b")
    result = retilt.fit(paths[0], to=paths[1], exact=["x"], cap=3, memory=SMALL)
    assert np.average(reference.x, weights=result.weights) == pytest.approx(data.x.mean(), abs=1e-9)
    assert result.weights.max() <= 3 + 1e-9
    weights = retilt.fit(paths[0], to=paths[1], within="kind", memory=SMALL).weights
    assert pd.Series(weights).groupby(reference.kind).mean().to_numpy() == pytest.approx(1)


def test_estimates_fetch_their_column_and_say_where_they_come_from():
    sample, targets = awkward_poll()
    sample["y"] = np.random.default_rng(0).normal(sample.base, 1)
    estimate = retilt.match(scatter(sample, "a"), to=targets, memory=SMALL).mean("y")
    assert abs(estimate.value - retilt.match(sample, to=targets).mean("y").value) < 3 * estimate.se
    assert "subsample" in estimate.note


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_the_command_streams_in_the_input_order(command, suffix):
    reference, data = mixed(9000, 0, 1).assign(note='a,\n"b"'), mixed(9000, 0.3, 2)
    paths, small = (
        (scatter(reference, "a", suffix), scatter(data, "b", suffix)),
        ("--memory", SMALL),
    )
    printed = command("fit", paths[0], "--to", paths[1], "-o", f"o.{suffix}", "--save", "m", *small)
    assert "Pass 2 over a" in printed and "9,000 in the reference" in printed
    command("apply", "m", paths[0], "-o", f"p.{suffix}", *small)
    fitted, applied = (getattr(pd, f"read_{suffix}")(f"{name}.{suffix}") for name in "op")
    pd.testing.assert_frame_equal(fitted[reference.columns], reference)
    assert applied.retilt_weight.to_numpy() == pytest.approx(retilt.load("m").ratio(reference))
    judged = command(
        "check", f"o.{suffix}", "--to", paths[1], "--weighted", "retilt_weight", "--json", *small
    )
    weights = fitted.retilt_weight
    assert judged["ess"] == pytest.approx(weights.sum() ** 2 / (weights**2).sum())
    assert "never overwritten" in command("apply", "m", "a", "-o", f"a/part-1.{suffix}", code=2)


def test_folders_that_name_a_column():
    sample = poll(6000)
    sample.to_parquet("a", partition_cols=["region"])
    weights = retilt.match("a", to=TARGETS, memory=SMALL).weights
    ordered = sample.sort_values("region", kind="stable")
    assert weights == pytest.approx(retilt.match(ordered, to=TARGETS).weights, rel=1e-8)


def test_bad_input_is_named():
    sample = poll(9000)
    sample.loc[8500, "base"] = np.nan
    scatter(sample, "a")
    with pytest.raises(RetiltError, match=r"part-11.parquet.*missing weight.*row 400"):
        retilt.match("a", to=TARGETS, weights="base", memory=SMALL)
    with pytest.raises(RetiltError, match="must name a column"):
        retilt.match("a", to=TARGETS, weights=np.ones(9000), memory=SMALL)
    with pytest.raises(RetiltError, match="replicates= needs all rows"):
        retilt.match("a", to=TARGETS, replicates=5, memory=SMALL)
    with pytest.raises(RetiltError, match="at least 500MB"):
        retilt.match("a", to=TARGETS, memory="2")
    with pytest.raises(RetiltError, match="no Parquet or CSV file"):
        retilt.match("b/*.csv", to=TARGETS)
    sample.drop(columns="sex").to_parquet("a/part-12.parquet")
    with pytest.raises(RetiltError, match=r"part-12.parquet lacks 'sex'"):
        retilt.match("a", to=TARGETS)


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
@pytest.mark.parametrize("victim", ["scratch", "output"])
def test_a_failure_leaves_nothing_behind(command, monkeypatch, tmp_path, failure, victim):
    def fail(*_):
        raise failure

    scatter(poll(9000), "a")
    pd.DataFrame({"variable": ["age"], "target": [50]}).to_csv("t.csv", index=False)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    if victim == "scratch":
        monkeypatch.setattr(pickle, "dump", fail)
    else:
        monkeypatch.setattr("pyarrow.parquet.ParquetWriter.write_table", fail)
    full = isinstance(failure, OSError)
    printed = command(
        "match", "a", "--targets", "t.csv", "-o", "o.parquet", "--save", "m", "--memory", SMALL,
        code=2 if full else 130,
    )  # fmt: skip
    assert ("No space left" in printed) == full and sorted(os.listdir()) == ["a", "t.csv"]


def test_a_cluster_that_loses_a_worker(command):
    dd, distributed = pytest.importorskip("dask.dataframe"), pytest.importorskip("distributed")
    sample, targets = awkward_poll()
    expected = retilt.match(sample, to=targets, weights="base").weights
    task = load("gaussian", 60_000)
    with (
        distributed.LocalCluster(
            2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        frame = dd.from_pandas(sample, npartitions=5)
        weights = retilt.match(frame, to=targets, weights="base", memory=SMALL).weights
        assert frame.assign(w=weights).compute().w.to_numpy() == pytest.approx(expected, rel=1e-8)

        victims = list(client.scheduler_info()["workers"])

        def stop_one(stage):
            if "refitting" in stage and len(victims) == 2:
                os.kill(client.run(os.getpid, workers=[victims[0]])[victims.pop(0)], 9)

        frames = [
            dd.from_pandas(side, npartitions=4, sort=False) for side in (task.reference, task.data)
        ]
        result = retilt.fit(frames[0], to=frames[1], memory="510MB", progress=stop_one)
        assert len(victims) == 1 and task.weights_error(result.weights.compute()) < 9

        scatter(sample, "a")
        pd.DataFrame({"variable": ["age"], "target": [50]}).to_csv("t.csv", index=False)
        where = ("--scheduler", cluster.scheduler_address, "--memory", SMALL)
        command("match", "a", "--targets", "t.csv", "-o", "o.parquet", *where)
    written = pd.read_parquet("o.parquet").retilt_weight.to_numpy()
    assert written == pytest.approx(retilt.match(sample, to={"age": 50}).weights, rel=1e-8)
