"""Simulation-based inference on four tasks of the `sbibm` benchmark, with the default settings.

    python benchmarks/inference.py FOLDER [--tasks ...] [--observations 1 2 ...] [--budget N]
                                          [--seed N] [--keep FOLDER] [--coverage N]

FOLDER holds `<task>.npz`, with `observations` and their reference draws in `posterior`. The score
is the benchmark's classifier two-sample test (C2ST): 0.5 is perfect. It takes far longer than the
fit, so `--keep` stores each fit for later runs on other observations.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy import stats

from retilt import inference

DRAWS = 10_000


def two_moons(theta, rng):
    angle, radius = (
        rng.uniform(-np.pi / 2, np.pi / 2, len(theta)),
        rng.normal(0.1, 0.01, len(theta)),
    )
    first = radius * np.cos(angle) + 0.25 - np.abs(theta[:, 0] + theta[:, 1]) / np.sqrt(2)
    second = radius * np.sin(angle) + (theta[:, 1] - theta[:, 0]) / np.sqrt(2)
    return np.column_stack([first, second])


def gaussian_linear(theta, rng):
    return rng.normal(theta, np.sqrt(0.1))


def gaussian_mixture(theta, rng):
    return rng.normal(theta, rng.choice([1.0, 0.1], (len(theta), 1)))


def slcp(theta, rng):
    s1, s2, rho = theta[:, 2:3] ** 2, theta[:, 3:4] ** 2, np.tanh(theta[:, 4:])
    a, b = rng.normal(size=(2, len(theta), 4))
    points = np.stack([s1 * a, s2 * (rho * a + np.sqrt(1 - rho**2) * b)], axis=2)
    return rng.normal(theta[:, None, :2] + points, 1e-3).reshape(len(theta), 8)


TASKS = {
    "two_moons": (two_moons, [stats.uniform(-1, 2)] * 2),
    "gaussian_linear": (gaussian_linear, [stats.norm(0, np.sqrt(0.1))] * 10),
    "gaussian_mixture": (gaussian_mixture, [stats.uniform(-10, 20)] * 2),
    "slcp": (slcp, [stats.uniform(-3, 6)] * 5),
}


def c2st(reference, draws):
    from sklearn.model_selection import KFold, cross_val_score
    from sklearn.neural_network import MLPClassifier
    from threadpoolctl import threadpool_limits

    rows = (np.vstack([reference, draws]) - reference.mean(axis=0)) / reference.std(axis=0, ddof=1)
    labels = np.repeat([0, 1], [len(reference), len(draws)])
    width = 10 * reference.shape[1]
    classifier = MLPClassifier((width, width), max_iter=10_000, random_state=1)
    folds = KFold(5, shuffle=True, random_state=1)
    with threadpool_limits(1):
        return cross_val_score(classifier, rows.astype(np.float32), labels, cv=folds).mean()


def fitted(task, options):
    simulator, prior = TASKS[task]
    kept = options.keep and options.keep / f"{task}-{options.budget}-{options.seed}.retilt"
    if kept and kept.exists():
        return inference.load(kept, threads=2)
    start = time.perf_counter()
    posterior = inference.fit(
        simulator, prior=prior, budget=options.budget, seed=options.seed, threads=2
    )
    print(f"{task}: fit in {time.perf_counter() - start:.1f} s", flush=True)
    if kept:
        kept.parent.mkdir(parents=True, exist_ok=True)
        posterior.save(kept)
    return posterior


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--observations", nargs="*", type=int, default=range(1, 11))
    parser.add_argument("--budget", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--coverage", type=int, default=2_000, help="fresh simulations, or 0")
    options = parser.parse_args()
    for task in options.tasks:
        posterior, known = fitted(task, options), np.load(options.folder / f"{task}.npz")
        if options.coverage:
            simulator, prior = TASKS[task]
            fresh = inference.simulate(
                simulator, prior=prior, budget=options.coverage, seed=options.seed + 1
            )
            covered = posterior.coverage(*fresh).loc[0.9, "(joint)"]
            print(f"{task}: 90% regions cover {covered:.1%}", flush=True)
        scores = []
        for number in options.observations:
            start = time.perf_counter()
            draws = posterior.sample(known["observations"][number - 1], DRAWS, seed=number)
            seconds = time.perf_counter() - start
            scores.append(c2st(known["posterior"][number - 1], draws))
            print(f"{task} {number}: C2ST {scores[-1]:.4f}, drawn in {seconds:.1f} s", flush=True)
        if scores:
            print(f"{task}: mean C2ST {np.mean(scores):.3f} over {len(scores)} observations")


if __name__ == "__main__":
    main()
