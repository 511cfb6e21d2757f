"""Do the diagnostics tell the truth, where the truth is known?

python benchmarks/verdict_study.py [slide] [null] [known]
"""

import sys

import more_tasks
import numpy as np
import pandas as pd
import tasks

import retilt

ROWS = 20_000


def worst_mean(reference: pd.DataFrame, data: pd.DataFrame, weights: np.ndarray) -> float:
    """The largest gap between a weighted and a true mean, in both samples' standard errors."""
    gaps = []
    for name in reference.select_dtypes("number"):
        known = reference[name].notna().to_numpy()
        values, mass = reference[name].to_numpy()[known], weights[known] / weights[known].sum()
        mean = mass @ values
        error = np.hypot(np.linalg.norm(mass * (values - mean)), data[name].sem())
        gaps.append(abs(mean - data[name].mean()) / error)
    return max(gaps)


def slide() -> None:
    """A Gaussian reference moves away from the data."""
    rng = np.random.default_rng(0)
    for shift in (0.25, 0.5, 0.75, 1, 1.5, 2, 2.5, 3, 4):
        reference, data = (pd.DataFrame({"x": rng.normal(m, 1, ROWS)}) for m in (0, shift))
        result = retilt.fit(reference, to=data)
        found = result.diagnostics
        off = np.nan if found.problem else worst_mean(reference, data, result.weights)
        print(
            f"shift {shift:4}: {found.verdict:9} ESS share {found.ess_share:.3f} "
            f"(theory {np.exp(-(shift**2)):.3f}), mean off by {off:.1f} se"
        )


def null() -> None:
    """Two draws of one distribution."""
    claims = 0
    for seed in range(100):
        task = tasks.load("same", 4000, seed)
        claims += retilt.fit(task.reference, to=task.data).diagnostics.differs
    print(f"{claims} of 100 runs claim a difference")


def known() -> None:
    for name in [*tasks.TASKS, *(name for name in more_tasks.NAMES if name != "signed")]:
        task = more_tasks.load(name, 200_000)
        result = retilt.fit(task.reference, to=task.data)
        found, truth = result.diagnostics, task.error(np.zeros(len(task.test)))
        off = np.nan if found.problem else worst_mean(task.reference, task.data, result.weights)
        print(
            f"{name:10} {found.verdict:9} worst mean {off:4.1f} se; kl {1000 * found.kl.value:6.1f}"
            f" against {truth:6.1f}; error {task.error(result.tilt.log_ratio(task.test)):5.1f}",
            flush=True,
        )


if __name__ == "__main__":
    for study in (slide, null, known):
        if study.__name__ in (sys.argv[1:] or [study.__name__]):
            study()
