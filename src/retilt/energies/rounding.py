"""Where one sample was recorded in steps and the other was not, no cell may be finer than a step.

Otherwise a learner tells the samples apart by their rounding, and the weight falls on the few
rows that happen to lie on a step.
"""

from collections.abc import Sequence

import numpy as np

from retilt.arrays import Array

FEWEST_STEPS = 5
FEWEST_ROWS = 8  # on one value, for it to count as a step


def rounded_alike(sides: Sequence[Array]) -> Sequence[Array]:
    """The sides with values between two steps moved to the nearer one."""
    for coarse, fine in (sides, sides[::-1]) if len(sides) == 2 else ():
        head = coarse[:4000]
        if len(np.unique(head)) > 0.8 * len(head):
            continue
        steps, joined = _steps(coarse, np.sort(fine[~np.isnan(fine)]))
        if len(steps) >= FEWEST_STEPS:
            return [_snap(side, steps, joined) for side in sides]
    return sides


def _steps(coarse: Array, fine: Array) -> tuple[Array, Array]:
    """Values that only `coarse` repeats, and whether each and the next are neighbours."""
    values, counts = np.unique(coarse[~np.isnan(coarse)], return_counts=True)
    values, share = values[counts >= FEWEST_ROWS], counts[counts >= FEWEST_ROWS] / len(coarse)
    below, upto = (
        np.searchsorted(fine, values, side) / max(1, len(fine)) for side in ("left", "right")
    )  # type: ignore[call-overload]
    own = upto - below < share / 20
    if own.sum() < FEWEST_STEPS or not len(fine):
        return np.empty(0), np.empty(0, bool)
    values, share, below = values[own], share[own], below[own]
    # One value far above the others is a spike, and a real difference.
    free = (share < 3 * np.sort(share)[-2]).copy()
    chosen = []
    for index in np.argsort(-share, kind="stable"):
        if free[index]:  # a much rarer value right beside a step belongs to that step
            chosen.append(index)
            free &= (np.abs(below - below[index]) > share[index] / 2) | (share > share[index] / 3)
    picked = np.sort(chosen)
    return values[picked], np.diff(below[picked]) < 10 * (share[picked][1:] + share[picked][:-1])


def _snap(values: Array, steps: Array, joined: Array) -> Array:
    upper = np.searchsorted(steps, values).clip(1, len(steps) - 1)
    low, high = steps[upper - 1], steps[upper]
    nearest = np.where(values - low <= high - values, low, high)
    return np.where(
        joined[upper - 1] & (np.abs(values - nearest) <= (high - low) / 2), nearest, values
    )
