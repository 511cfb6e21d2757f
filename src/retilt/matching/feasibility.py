"""Why targets cannot be met, and what would work. Runs only after a failure."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import ceil, floor
from typing import Any

import numpy as np

from retilt.arrays import Array, shares
from retilt.errors import InfeasibleError, listed
from retilt.matching.calibration import Calibration, Solution
from retilt.solvers.design import Blocks
from retilt.tilt import Link

PROGRAMME_ENTRIES = 20_000  # past this, bisecting with the solver beats a linear programme


def solve_or_explain(calibration: Calibration) -> Solution:
    solution = calibration.solve()
    if solution is None:
        raise _explain(calibration)
    return solution


def _explain(calibration: Calibration) -> InfeasibleError:
    link = calibration.link
    unlimited = replace(calibration, link=Link(link.linear))
    if not link.linear and (error := _out_of_reach(unlimited)):
        return error
    if link != unlimited.link and unlimited.solve():
        return _limits_too_tight(calibration)
    conflict = _smallest_conflict(unlimited)
    tolerance = _least_tolerance(calibration)
    together = "cannot all be met" if len(conflict) > 1 else "cannot be met"
    looser = f", or allow tolerance={_rounded(tolerance, ceil)}" if tolerance else ""
    return InfeasibleError(
        f"The targets for {listed(conflict, 12)} {together} by any weights on this sample. Merge "
        f"levels, or drop or correct one of them{looser}.",
        conflict=conflict,
        tolerance=tolerance,
    )


def _out_of_reach(calibration: Calibration) -> InfeasibleError | None:
    """A mean outside its column's range, or a level with no rows."""
    moments, slack = calibration.moments, calibration.slack
    design, used, features = moments.design, calibration.start != 0, moments.features
    names = features.names(moments.schema)
    for index, line in enumerate(features.lines, 1):
        values, target = design.dense[index, used], moments.target[index]
        reach = slack[index] + 1e-12
        if (
            calibration.start >= 0
        ).all() and not values.min() - reach <= target <= values.max() + reach:
            ends = (target, values.min(), values.max())
            mean, low, high = (f"{line.centre + line.scale * end:.6g}" for end in ends)
            return InfeasibleError(
                f"The target mean of {names[index]!r} is {mean}, outside the sample's range, {low} "
                f"to {high}. No weights can reach it: check the target and its units.",
                conflict=[names[index]],
            )
    empty = (design.tdot(used * 1.0) == 0) & (moments.target != 0)
    empty[: len(design.dense)] = False
    if empty.any():
        lacking = [name for name, lacks in zip(names, empty) if lacks]
        return InfeasibleError(
            f"The target has {listed(lacking)}, but the sample has no such rows. Merge each with "
            "another level, or leave those rows out of the target.",
            conflict=lacking,
        )
    return None


def _only(calibration: Calibration, titles: Sequence[str]) -> Calibration:
    moments, design = calibration.moments, calibration.moments.design
    kept = np.isin(moments.titles, ["", *titles])
    lines, blocks = kept[: len(design.dense)], [bool(kept[span.start]) for span in design.spans]

    def pick(items: Sequence[Any], flags: Any) -> list[Any]:
        return [item for item, flag in zip(items, flags) if flag]

    features = replace(
        moments.features,
        lines=pick(moments.features.lines, lines[1:]),
        cells=pick(moments.features.cells, blocks),
    )
    fewer = Blocks(design.dense[lines], pick(design.codes, blocks), pick(design.sizes, blocks))
    moments = replace(moments, features=features, design=fewer, target=moments.target[kept])
    return replace(calibration, moments=moments)


def _smallest_conflict(calibration: Calibration) -> list[str]:
    """Drop targets, many at a time and then singly, while the rest still conflict."""
    conflict = list(dict.fromkeys(calibration.moments.titles[1:]))
    size = len(conflict)
    while size > 1:
        size = (size + 1) // 2
        for batch in [conflict[k : k + size] for k in range(0, len(conflict), size)]:
            rest = [title for title in conflict if title not in batch]
            if rest and not _only(calibration, rest).solve():
                conflict = rest
    return conflict


def _limits_too_tight(calibration: Calibration) -> InfeasibleError:
    link = calibration.link
    low = link.low if link.linear else max(link.low, 0.0)
    ones, capped = (
        np.ones(len(calibration.start)),
        replace(calibration, link=replace(link, high=np.inf)),
    )
    if link.cap is not None and replace(calibration, link=replace(link, cap=None)).solve():
        cap = _tightest(calibration, "cap", calibration.unit_ratio, low, link.high * ones)
        message = f"The targets cannot be met with cap={link.cap:g}. The lowest cap that works is"
        return InfeasibleError(f"{message} {cap:.4f}: use cap={_rounded(cap, ceil)}.", cap=cap)
    given = f"bounds=({link.low:g}, {link.high:g})"
    if link.cap is not None:
        calibration = replace(calibration, link=replace(link, cap=None))
        capped = replace(capped, link=replace(capped.link, cap=None))
        given += " (and the cap may need raising too)"
    if not capped.solve():
        # The floor is at fault: lower it, under the given ceiling if that can stay.
        free = replace(calibration, link=replace(calibration.link, low=-np.inf))
        base = calibration if free.solve() else capped
        low = _tightest(
            base, "low", -ones, 0.0 if not link.linear else -np.inf, base.link.high * ones
        )
        calibration = replace(calibration, link=replace(calibration.link, low=low - 1e-6))
    high = link.high
    if not calibration.solve():
        floor_ratio = calibration.link.low if link.linear else max(calibration.link.low, 0.0)
        high = _tightest(calibration, "high", ones, floor_ratio, np.inf * ones)
    safe = (
        link.low if low == max(link.low, 0) else _rounded(low, floor),
        high if high == link.high else _rounded(high, ceil),
    )
    return InfeasibleError(
        f"The targets cannot be met within {given}. The tightest bounds that work are "
        f"({low:.4f}, {high:.4f}): use bounds=({safe[0]:g}, {safe[1]:g}), or a tolerance=.",
        bounds=(float(low), float(high)),
    )


def _tightest(calibration: Calibration, limit: str, unit: Array, low: float, high: Array) -> float:
    """The extreme value of one of the link's limits, nudged to the side that works."""
    design, sign = calibration.moments.design, -1 if limit == "low" else 1
    if design.rows * (len(design.dense) + len(design.codes)) <= PROGRAMME_ENTRIES:
        found = _programme(calibration, unit, low, high, sign)
        if found is not None:
            return found + sign * 1e-7 * abs(found)

    def works(value: float) -> bool:
        link = replace(calibration.link, **{limit: value})  # type: ignore[arg-type]
        return replace(calibration, link=link).solve() is not None

    failing = getattr(calibration.link, limit)
    return _bisect(works, failing, failing + sign * 0.25) or 0.0


def _programme(
    calibration: Calibration, unit: Array, low: float, high: Array, sign: int
) -> float | None:
    """Optimise t, over ratios that meet the targets and sign * (ratio - t * |unit|) <= 0."""
    from scipy import optimize, sparse

    design, start = calibration.moments.design, shares(calibration.start)
    rows = np.arange(design.rows)
    blocks = [
        sparse.coo_array((start, (codes, rows)), shape=(size, design.rows))
        for codes, size in zip(design.codes, design.sizes)
    ]
    sums = sparse.vstack([sparse.coo_array(design.dense * start), *blocks])
    target, slack = calibration.moments.target, calibration.slack
    meets = sparse.hstack([sums, np.zeros((design.width, 1))])
    within = sign * sparse.hstack([sparse.eye_array(design.rows), -np.abs(unit)[:, None]])
    found = optimize.milp(
        np.r_[np.zeros(design.rows), sign],
        constraints=[(meets, target - slack, target + slack), (within, -np.inf, 0)],
        bounds=(np.r_[np.full(design.rows, low), -np.inf], np.r_[high, np.inf]),
    )
    return float(found.x[-1]) if found.success else None


def _least_tolerance(calibration: Calibration) -> float | None:
    def works(tolerance: float) -> bool:
        return replace(calibration, tolerance=tolerance).solve() is not None

    return _bisect(works, calibration.tolerance, calibration.tolerance + 0.02, steps=9)


def _bisect(
    works: Callable[[float], bool], failing: float, guess: float, steps: int = 16
) -> float | None:
    for _ in range(12):
        if works(guess):
            break
        failing, guess = guess, guess + 3 * (guess - failing)
    else:
        return None
    for _ in range(steps):
        middle = (failing + guess) / 2
        failing, guess = (failing, middle) if works(middle) else (middle, guess)
    return guess


def _rounded(value: float, direction: Callable[[float], int]) -> float:
    return direction(value * 1000) / 1000
