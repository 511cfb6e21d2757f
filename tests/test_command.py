import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import TARGETS, pair, poll

import retilt

TARGETS_FILE = """variable,level,target
region,N,0.4
region,S,0.35
region,W,0.25
sex,f,0.5
sex,m,0.5
age,,50
"""


@pytest.fixture
def files(command):
    reference, data = pair(1500)
    reference.to_csv("ref.csv", index=False)
    data.to_parquet("data.parquet")
    poll().to_csv("poll.csv", index=False)
    Path("targets.csv").write_text(TARGETS_FILE)
    return reference, data


def test_fit_save_apply_and_check(command, files):
    expected = retilt.fit(files[0], to=files[1])
    figures = command(
        "fit", "ref.csv", "--to", "data.parquet", "-o", "out.csv", "--save", "m", "--json"
    )
    assert figures["verdict"] == "good" and figures["ess"] == pytest.approx(
        expected.diagnostics.ess
    )
    assert pd.read_csv("out.csv").retilt_weight.to_numpy() == pytest.approx(expected.weights)
    assert [line.rsplit(",", 1)[0] for line in Path("out.csv").read_text().splitlines()] == Path(
        "ref.csv"
    ).read_text().splitlines()
    command("apply", "m", "data.parquet", "-o", "new.parquet", "--column", "w")
    written = pd.read_parquet("new.parquet")
    assert written.w.to_numpy() == pytest.approx(expected.tilt.ratio(files[1]))
    pd.testing.assert_frame_equal(written.drop(columns="w"), files[1])
    assert "Verdict: good" in command(
        "check", "out.csv", "--to", "data.parquet", "--weighted", "retilt_weight"
    )


def test_match_with_replicates(command, files):
    said = command(
        "match",
        "poll.csv",
        "--targets",
        "targets.csv",
        "--weights",
        "base",
        "--bounds",
        0.5,
        2,
        "--replicates",
        3,
        "--total",
        100,
        "-o",
        "out.csv",
    )
    expected = retilt.match(
        poll(), to=TARGETS, weights="base", bounds=(0.5, 2), replicates=3, total=100
    )
    assert pd.read_csv("out.csv").iloc[:, 4:].to_numpy() == pytest.approx(
        np.c_[expected.weights, expected.replicate_weights]
    )
    assert "svrepdesign(" in said and "bsrweight(retilt_weight_rep1-retilt_weight_rep3)" in said
    figures = command("match", "ref.csv", "--to", "data.parquet", "--on", "x", "kind", "--json")
    assert figures["columns"] == ["kind", "x"]


def test_exit_codes_and_nothing_is_lost(command, files):
    files[1].assign(x=files[1].x + 50).to_csv("far.csv", index=False)
    Path("out.csv").write_text("precious")
    before = Path("ref.csv").read_bytes()
    assert "hardly overlap" in command(
        "fit", "ref.csv", "--to", "far.csv", "-o", "out.csv", "--save", "m", code=3
    )
    assert "tightest" in command(
        "match",
        "poll.csv",
        "--targets",
        "targets.csv",
        "--bounds",
        0.99,
        1.01,
        "-o",
        "out.csv",
        code=3,
    )
    assert "never overwritten" in command(
        "fit", "ref.csv", "--to", "data.parquet", "-o", "./ref.csv", code=2
    )
    assert "absent.csv" in command("fit", "absent.csv", "--to", "ref.csv", code=2)
    assert "folder" in command("fit", "ref.csv", "--to", "data.parquet", "-o", "no/out.csv", code=2)
    assert "--column" in command(
        "fit", "ref.csv", "--to", "data.parquet", "-o", "b.csv", "--column", "x", code=2
    )
    assert "not a retilt model" in command("apply", "ref.csv", "ref.csv", code=2)
    assert "--to" in command("fit", "ref.csv", code=2)
    assert Path("out.csv").read_text() == "precious" and Path("ref.csv").read_bytes() == before
    assert not Path("m").exists() and not list(Path().glob(".*"))


def test_the_demo_recovers_the_truth(command):
    words = command("demo", "--rows", 10_000).split("mean spending ")[1].split()
    unweighted, weighted, error, truth = (float(words[k]) for k in (0, 1, 3, 4))
    assert abs(weighted - truth) < 3 * error < abs(unweighted - truth)


def test_losses(command):
    assert "squared loss" in command("losses", "Gini", "impurity")
    assert "softmax classifier" in command("losses")
    assert "another thing" in command("losses", "gini coefficient", code=2)


def test_help_imports_nothing_heavy():
    found = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "retilt", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "match" in found.stdout and " numpy\n" not in found.stderr


def test_progress_goes_to_stderr(command, files):
    assert "Choosing observables" in command("fit", "ref.csv", "--to", "data.parquet", "--progress")


def summarise(frame, weights):
    """Jet shares, and each column's mean and quartiles, under weights that may be negative."""
    found = [weights[frame.n_jets == jets].sum() / weights.sum() for jets in range(3)]
    for name in ["m_ll", "pt_ll", "y_ll", "pt_l1", "n_jets", "pt_j1"]:
        values = frame[name].to_numpy()
        order = np.argsort(values)[: frame[name].count()]
        mass = weights[order] / weights[order].sum()
        found += [
            mass @ values[order],
            *(values[order][np.argmax(mass.cumsum() >= q)] for q in (0.25, 0.5, 0.75)),
        ]
    return np.array(found)


def test_zjets(command, shared, rng):
    lo, nlo = shared / "zjets/lo.parquet", shared / "zjets/nlo.parquet"
    said = command(
        "fit", lo, "--to", nlo, "--weights", "weight", "--to-weights", "weight", "-o", "out.parquet"
    )
    assert "'pt_j1' is below 10" in said and "never in the reference" in said
    lo, nlo = pd.read_parquet("out.parquet"), pd.read_parquet(nlo)
    weights, signed = lo.retilt_weight.to_numpy(), nlo.weight.to_numpy()
    errors = np.std(
        [summarise(nlo, signed * rng.poisson(size=len(nlo))) for _ in range(200)], axis=0
    )
    before, after = (
        (summarise(lo, w) - summarise(nlo, signed))[errors > 0] / errors[errors > 0]
        for w in (np.ones(len(lo)), weights)
    )
    print(
        "rms",
        np.sqrt(np.mean(before**2)),
        np.sqrt(np.mean(after**2)),
        np.abs(after).max(),
        weights.sum() ** 2 / (weights @ weights),
    )
    assert (
        np.sqrt(np.mean(before**2)) > 6
        and np.sqrt(np.mean(after**2)) < 1.5
        and np.abs(after).max() < 4
    )
    assert weights.sum() ** 2 / (weights @ weights) > 6000


def test_climate(command, shared):
    figures = command(
        "fit",
        shared / "climate/simulated.parquet",
        "--to",
        shared / "climate/observed.parquet",
        "--on",
        "tasmax",
        "pr",
        "--json",
    )
    assert figures["verdict"] == "caution" and "'pr' has a spike" in " ".join(figures["reasons"])
    assert figures["ess"] > 1000
