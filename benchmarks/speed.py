"""Timings beside the usual tool for each job, in one run.

python benchmarks/speed.py [NAME ...]
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import more_tasks
import numpy as np
import pandas as pd
from scipy.special import expit

import retilt

RNG = np.random.default_rng(7)
MILLION = 1_000_000

LIGHTGBM_SCRIPT = """
import sys, lightgbm as lgb, numpy as np, pandas as pd
reference, data = pd.read_csv(sys.argv[1]), pd.read_csv(sys.argv[2])
x = pd.concat([reference, data])
y, held = np.arange(len(x)) >= len(reference), np.random.default_rng(0).random(len(x)) < 0.2
train = lgb.Dataset(x[~held], y[~held])
model = lgb.train({"objective": "binary", "num_leaves": 8, "verbose": -1}, train, 3000,
    valid_sets=[train.create_valid(x[held], y[held])],
    callbacks=[lgb.early_stopping(30, verbose=False)])
weights = np.exp(model.predict(reference, raw_score=True))
reference.assign(w=weights).to_csv(sys.argv[3], index=False)
"""

GROWTH_SCRIPT = """
import re, sys, time, numpy as np, pandas as pd, retilt
rows, columns, levels = map(int, sys.argv[1:])
rng = np.random.default_rng(0)
def draw(tilt):
    frame = pd.DataFrame(rng.normal(size=(columns, rows // 2)).T, copy=False).add_prefix("x")
    frame["x0"] += 0.3 * tilt
    frame["x1"] += 0.4 * tilt * np.sin(2 * frame.x2)
    odds = np.exp(0.4 * tilt * np.cos(np.arange(levels)))
    if levels:
        frame["k"] = pd.Categorical(rng.choice(levels, rows // 2, p=odds / odds.sum()))
    return frame
retilt.fit(draw(0).head(2000), to=draw(1).head(2000))
reference, data = draw(0), draw(1)
start = time.perf_counter()
retilt.fit(reference, to=data).weights
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1e3
table = rows * reference.shape[1] * 8 / 1e6
print(f"{time.perf_counter() - start:.2f} s, peak {peak:.0f} MB; table {table:.0f} MB")
"""


def timed(label: str, work: Callable[[], object], repeats: int = 3) -> object:
    """Prints the best of a few runs."""
    best = np.inf
    for _ in range(repeats):
        start = time.perf_counter()
        found = work()
        best = min(best, time.perf_counter() - start)
    print(f"  {label:<58}{best:9.4f} s", flush=True)
    return found


def logistic() -> None:
    from sklearn.linear_model import LogisticRegression

    x = RNG.normal(size=(MILLION, 50)) @ (np.eye(50) + 0.1 * RNG.normal(size=(50, 50)))
    y = RNG.random(MILLION) < expit(x @ RNG.normal(0, 0.15, 50))
    reference, data = (pd.DataFrame(x[side]).add_prefix("x") for side in (~y, y))
    energy = retilt.Linear(list(reference))
    result = timed("retilt", lambda: retilt.fit(reference, to=data, energy=energy))
    theta = -result.explain().coefficients.theta[list(reference)].to_numpy()
    for solver, tolerance in (("lbfgs", 1e-4), ("lbfgs", 1e-8), ("newton-cholesky", 1e-8)):
        model = LogisticRegression(C=np.inf, solver=solver, tol=tolerance, max_iter=1000)
        timed(f"scikit-learn {solver}, tol={tolerance:g}", lambda m=model: m.fit(x, y), 2)
        print(
            f"    largest difference in a coefficient: {np.abs(model.coef_[0] - theta).max():.1e}"
        )


def raking() -> None:
    import polars as pl
    import svy

    sizes = dict(zip("abcdef", (2, 4, 5, 6, 7, 9)))
    sample = pd.DataFrame(
        {
            n: np.array([f"{n}{k}" for k in range(s)])[RNG.integers(s, size=MILLION)]
            for n, s in sizes.items()
        }
    )
    targets = {
        n: {f"{n}{k}": p for k, p in enumerate(RNG.dirichlet([20] * s))} for n, s in sizes.items()
    }
    ours = timed("retilt", lambda: retilt.match(sample, to=targets).weights)
    frame = pl.from_pandas(sample.assign(w=1.0))
    totals = {n: {level: p * MILLION for level, p in own.items()} for n, own in targets.items()}
    theirs = timed(
        "svy",
        lambda: svy.Sample(frame, svy.Design(wgt="w")).weighting.rake(controls=totals, tol=1e-10),
    )
    gap = np.abs(theirs.data[theirs.design.wgt].to_numpy() - ours).max()
    print(f"    largest difference in a weight: {gap:.1e}")
    poll = sample.head(1000)
    timed("retilt, a poll of 1,000 rows", lambda: retilt.match(poll, to=targets).weights, 10)
    areas = pd.Series(RNG.integers(3000, size=MILLION))
    wide, counts = sample.assign(area=areas), areas.value_counts() * RNG.uniform(0.7, 1.3, 3000)
    timed(
        "retilt, with a margin of 3,000 levels",
        lambda: retilt.match(wide, to=targets | {"area": counts / counts.sum()}),
        1,
    )
    groups = sample.head(500_000).assign(group=np.arange(500_000) % 500)
    timed(
        "retilt, within 500 groups of 1,000 rows",
        lambda: retilt.match(groups, to=targets, within="group").weights,
        1,
    )


def balancing() -> None:
    import empirical_calibration as ec

    x, target = RNG.normal(size=(MILLION, 50)), RNG.normal(0.08, 1, (20_000, 50))
    reference, data = (pd.DataFrame(part).add_prefix("x") for part in (x, target))
    ours = timed("retilt", lambda: retilt.match(reference, to=data, on=list(data), total=1).weights)
    theirs, _ = timed(
        "empirical_calibration", lambda: ec.calibrate(x, target, objective=ec.Objective.ENTROPY), 1
    )
    print(
        "    largest miss of a mean:",
        *(f"{np.abs(w @ x - target.mean(0)).max():.1e}" for w in (ours, theirs)),
    )


def tree() -> None:
    from sklearn.metrics import log_loss
    from sklearn.tree import DecisionTreeClassifier

    x = RNG.normal(size=(MILLION + 200_000, 20))
    y = RNG.random(len(x)) < expit(
        x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + 0.3 * x[:, 3:9].sum(axis=1)
    )
    for model, repeats in (
        (retilt.TreeClassifier("gini", max_depth=10), 3),
        (DecisionTreeClassifier(max_depth=10), 1),
    ):
        timed(type(model).__name__, lambda m=model: m.fit(x[:MILLION], y[:MILLION]), repeats)
        print(f"    test log loss: {log_loss(y[MILLION:], model.predict_proba(x[MILLION:])):.4f}")


def scoring() -> None:
    for name in ("gaussian", "rules", "oblique"):
        task = more_tasks.load(name, 200_000)
        tilt = retilt.fit(task.reference, to=task.data).tilt
        rows, row = pd.concat([task.test] * 10, ignore_index=True), task.test.head(1)
        timed(f"{name}: a million rows", lambda t=tilt, r=rows: t.log_ratio(r))
        timed(f"{name}: one row", lambda t=tilt, r=row: t.log_ratio(r), 50)


def extras() -> None:
    task = more_tasks.load("friedman", 200_000)
    result = timed(
        "fit, 200,000 rows of 20 columns", lambda: retilt.fit(task.reference, to=task.data)
    )
    timed(
        "then the weights and the verdict", lambda: (result.weights, result.diagnostics.verdict), 1
    )
    with tempfile.TemporaryDirectory() as folder:
        timed("then the report", lambda: result.report(Path(folder) / "report.html"), 1)
    for name, rows in (("detector", 200_000), ("detector", 10_000)):
        task = more_tasks.load(name, rows)
        for count in (0, 100):
            timed(
                f"{name}, {rows:,} rows, replicates={count}",
                lambda t=task, c=count: retilt.fit(t.reference, to=t.data, replicates=c),
                1,
            )


def growth() -> None:
    shapes = [(200_000, 10, 0), (2_000_000, 10, 0), (200_000, 200, 0), (200_000, 10, 5000)]
    for shape in shapes:
        found = subprocess.check_output(
            [sys.executable, "-c", GROWTH_SCRIPT, *map(str, shape)], text=True
        )
        print("  {:,} rows, {} columns, {} levels:".format(*shape), found.strip(), flush=True)


def commands() -> None:
    def run(*words: str) -> Callable[[], object]:
        return lambda: subprocess.run(
            [sys.executable, *words], cwd=folder, check=True, capture_output=True
        )

    with tempfile.TemporaryDirectory() as folder:
        timed("import retilt", run("-c", "import retilt"))
        timed("retilt --help", run("-m", "retilt", "--help"))
        for name, rows in (("detector", 10_000), ("detector", 200_000), ("gaussian", 200_000)):
            task = more_tasks.load(name, rows)
            task.reference.to_csv(f"{folder}/a.csv", index=False)
            task.data.to_csv(f"{folder}/b.csv", index=False)
            timed(
                f"retilt fit, {name}, {rows:,} rows of CSV",
                run("-m", "retilt", "fit", "a.csv", "--to", "b.csv", "-o", "c.csv"),
                2,
            )
            timed("  a LightGBM script", run("-c", LIGHTGBM_SCRIPT, "a.csv", "b.csv", "c.csv"), 2)
        pd.DataFrame({"k": RNG.choice(["a", "b"], 1000)}).to_csv(f"{folder}/a.csv", index=False)
        Path(folder, "t.csv").write_text("variable,level,target\nk,a,0.4\nk,b,0.6\n")
        timed(
            "retilt match, 1,000 rows",
            run("-m", "retilt", "match", "a.csv", "--targets", "t.csv", "-o", "c.csv"),
        )


JOBS = {
    job.__name__: job
    for job in (logistic, raking, balancing, tree, scoring, extras, growth, commands)
}

if __name__ == "__main__":
    for name in sys.argv[1:] or JOBS:
        print(name)
        JOBS[name]()
