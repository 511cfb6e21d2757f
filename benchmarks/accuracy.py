"""Error and seconds for every task and rival, side by side.

    python benchmarks/accuracy.py [--rows N] [--seeds N] [--tasks ...] [--peers ...] [--plot SVG]

Errors are in millinats. Times cover the fit and scoring the test rows, on two threads.
"""

import argparse
import time
import warnings

import more_tasks
import numpy as np
import pandas as pd
import peers
import tasks

import retilt

OURS = {"retilt": None, "trees": retilt.Trees()}
RIVALS = ["hep_ml", "lightgbm", "lightgbm8", "catboost"]


def measure(name: str, task: tasks.Task) -> dict[str, float]:
    if name not in OURS:
        error, seconds = peers.timed(peers.PEERS[name], task)
        return {"error": error, "seconds": seconds}
    start = time.perf_counter()
    result = retilt.fit(
        task.reference,
        to=task.data,
        to_weights=task.data_weights,
        energy=OURS[name],
        threads=peers.THREADS,
    )
    log_ratio = result.tilt.log_ratio(task.test)
    seconds = time.perf_counter() - start
    usable = result.diagnostics.problem is None
    held_out = task.weights_error(result.weights) if usable else np.nan
    return {"error": task.error(log_ratio), "seconds": seconds, "weights": held_out}


def report(runs: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    means = runs.groupby(["task", "peer"], sort=False).mean().unstack()
    error, seconds = means.error[names], means.seconds[names]
    overall = [
        np.exp(np.log(t.drop("same", errors="ignore").clip(1e-9)).mean()) for t in (error, seconds)
    ]
    table = error.map("{:.2f}".format) + seconds.map(" ({:.2f} s)".format)
    table.loc["geometric mean"] = overall[0].map("{:.2f}".format) + overall[1].map(
        " ({:.2f} s)".format
    )
    if "retilt" in names:
        table["retilt's weights"] = means.weights.retilt.map("{:.2f}".format)
        if rivals := [name for name in RIVALS if name in names]:
            ratio = (error[rivals].min(axis=1) / error.retilt).drop("same", errors="ignore")
            ratio["geometric mean"] = np.exp(np.log(ratio).mean())
            table["best rival / retilt"] = ratio.map("{:.2f}".format)
    print("| task |", " | ".join(table.columns), "|\n" + "|---" * (1 + table.shape[1]) + "|")
    for task, line in table.fillna("").iterrows():
        print(f"| {task} |", " | ".join(line), "|")
    return pd.DataFrame({"error": overall[0], "seconds": overall[1]}).drop("none", errors="ignore")


def plot(overall: pd.DataFrame, path: str) -> None:
    import altair as alt

    frame = overall.rename(index={"trees": "retilt, Trees()"}).reset_index()
    frame["ours"] = frame.peer.str.startswith("retilt")
    scale = alt.Scale(type="log", nice=False, padding=45)
    base = alt.Chart(frame, width=460, height=280).encode(
        alt.X("seconds", scale=scale, title="seconds (geometric mean over the tasks)"),
        alt.Y("error", scale=scale, title="error, millinats"),
        color=alt.Color("ours", legend=None, scale=alt.Scale(range=["#666666", "#1f6fb2"])),
    )
    (base.mark_circle(size=110, opacity=1) + base.mark_text(dy=-13).encode(text="peer")).save(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--tasks", nargs="+", default=list(tasks.TASKS), help="names, or 'more'")
    parser.add_argument("--peers", nargs="+", default=["none", *RIVALS, "trees", "retilt"])
    parser.add_argument("--plot")
    options = parser.parse_args()
    warnings.simplefilter("ignore", retilt.RetiltWarning)  # rare levels in the test rows
    for name in options.peers:  # imports and compiled kernels load outside the timings
        measure(name, more_tasks.load("teacher", 5000))
    runs = []
    for task_name in more_tasks.NAMES if options.tasks == ["more"] else options.tasks:
        for seed in range(options.seeds):
            task = more_tasks.load(task_name, options.rows, seed)
            runs += [{"task": task_name, "peer": n, **measure(n, task)} for n in options.peers]
    overall = report(pd.DataFrame(runs), options.peers)
    if options.plot:
        plot(overall, options.plot)


if __name__ == "__main__":
    main()
