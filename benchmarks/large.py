"""Files that do not fit in memory: the command's time, peak memory and error, and Dask's traffic.

    python benchmarks/large.py FOLDER [--millions 0.5 5 50] [--memory 2GB] [--cluster]

FOLDER gets 9 GB of scratch files. The data has a tenth of the reference's rows.
"""

import argparse
import os
import pickle
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit, log_softmax
from tasks import millinats, numbered

import retilt

FILE_ROWS = 500_000


def logit(x: np.ndarray) -> np.ndarray:
    """A slope, a product, a wave, a ridge across the columns, and a box."""
    smooth = 0.5 * x[:, 0] + 0.4 * x[:, 1] * x[:, 2] + 0.6 * np.sin(2 * x[:, 3])
    return smooth + 0.5 * np.cos(x[:, 4:7].sum(axis=1)) - 0.8 * ((x[:, 7] > 0.5) & (x[:, 8] < 0))


def draw(rows: int, tilted: bool, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng([seed, tilted])
    x = rng.normal(size=(rows * (3 if tilted else 1), 10))
    return numbered(x[rng.random(len(x)) < expit(logit(x))][:rows] if tilted else x)


def error(tilt: retilt.Tilt) -> float:
    test = draw(500_000, False, 10**6)
    return millinats(
        log_softmax(log_expit(logit(test.to_numpy()))), log_softmax(tilt.log_ratio(test))
    )


def written(folder: Path, rows: int, tilted: bool) -> Path:
    folder /= f"{'data' if tilted else 'reference'}-{rows}"
    if not folder.exists():
        folder.mkdir(parents=True)
        for k, first in enumerate(range(0, rows, FILE_ROWS)):
            part = draw(min(FILE_ROWS, rows - first), tilted, k)
            part.to_parquet(folder / f"part-{k}.parquet", use_dictionary=False)
    return folder


def command(label: str, folder: Path, reference: Path, data: Path, memory: str) -> None:
    words = ["fit", reference, "--to", data, "-o", folder / "out.parquet", "--memory", memory]
    start = time.perf_counter()
    with (folder / "log").open("w") as log:
        run = subprocess.Popen(
            [sys.executable, "-m", "retilt", *words, "--save", folder / "model", "--progress"],
            stdout=log,
            stderr=log,
        )
        _, status, usage = os.wait4(run.pid, 0)
    seconds, printed = time.perf_counter() - start, (folder / "log").read_text()
    assert status == 0, printed
    print(
        f"{label:<36}{seconds:7.1f} s, peak {usage.ru_maxrss / 1e3:6,.0f} MB, "
        f"{printed.count('Pass '):2} passes, error {error(retilt.load(folder / 'model')):.3f}",
        flush=True,
    )


def traffic(reference: Path, data: Path, memory: str) -> None:
    """For each kind of pass on a cluster: its seconds, and the bytes of its work and results."""
    import dask.dataframe as dd
    from distributed import Client

    from retilt.streaming.cluster import Cluster

    tallies: dict[str, Counter] = {}
    plain = Cluster.map

    def measured(stream, work, stage):
        start = time.perf_counter()
        results = list(plain(stream, work, stage))
        figures = {"passes": 1, "seconds": time.perf_counter() - start, "tasks": len(stream.parts)}
        figures |= {"kB out": len(pickle.dumps(work)) / 1e3}
        figures |= {"kB back": len(pickle.dumps(results)) / 1e3}
        tallies.setdefault(f"{stream.role}: {stage}", Counter()).update(figures)
        return iter(results)

    Cluster.map = measured
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        start = time.perf_counter()
        result = retilt.fit(dd.read_parquet(reference), to=dd.read_parquet(data), memory=memory)
        print(
            f"On two workers: {time.perf_counter() - start:.1f} s, error {error(result.tilt):.3f}"
        )
    table = pd.DataFrame(tallies).T
    table = table.div(table.passes, axis=0).assign(passes=table.passes)
    print("Each pass:", table.round(2).to_string(), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--millions", nargs="+", type=float, default=[0.5, 5, 50])
    parser.add_argument("--memory", default="2GB")
    parser.add_argument("--cluster", action="store_true")
    options = parser.parse_args()
    folder = options.folder
    for millions in options.millions:
        rows = int(millions * 1e6)
        sides = written(folder, rows, False), written(folder, rows // 10, True)
        if options.cluster:
            traffic(*sides, options.memory)
            continue
        command(f"{millions:g} million, --memory {options.memory}", folder, *sides, options.memory)
        if millions == 5:
            whole = [side.with_suffix(".parquet") for side in sides]
            for side, path in zip(sides, whole):
                pd.read_parquet(side).to_parquet(path, use_dictionary=False)
            command("5 million, in memory", folder, *whole, "16GB")
    if not options.cluster:
        tilt = retilt.fit(draw(10**6, False, 0), to=draw(10**6, True, 0)).tilt
        print(f"A fit to a million rows of each: error {error(tilt):.3f}")


if __name__ == "__main__":
    main()
