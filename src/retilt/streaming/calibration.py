"""Meet targets on all rows, by solving on the subsample for targets that allow for its error.

Each pass measures how far all rows' averages lie from the subsample's under the current
coefficients. Where that gap stops changing, the coefficients solve the whole problem.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from retilt.arrays import Array, added, grouped
from retilt.energies.base import Fitted
from retilt.errors import InfeasibleError
from retilt.features import Cells, Features
from retilt.matching.calibration import Calibration
from retilt.matching.matcher import Matcher
from retilt.matching.moments import Moments
from retilt.solvers.design import Blocks
from retilt.streaming.passes import Stream
from retilt.streaming.weigher import Block, Weigher
from retilt.tables.schema import take

SETTLED = 1e-12
MOST_PASSES = 70
REMEMBERED = 12


def calibrate(
    matcher: Matcher,
    weigher: Weigher,
    blocks: Stream,
    data_blocks: Stream | None,
    own: Block,
) -> Fitted:
    """`own` has the subsample's rows, with the weights that they have among all rows."""
    groups, cells = matcher.groups, matcher.cells
    features = [group.calibration.moments.features for group in groups]
    cuts = np.cumsum([part.width for part in features])[:-1]

    def sums(stream: Stream, weigh: Weigher | None, by: Cells | None = cells) -> list[Array]:
        work = partial(_sums, features, by, weigh)
        return np.split(added(stream.map(work, "meeting the targets")), cuts, axis=1)

    starts = sums(blocks, None)
    if data_blocks is None and matcher.study.data is not None:
        goals = [group.calibration.moments.target for group in groups]
    elif data_blocks is None:
        goals = [
            _keeping_gaps(g.calibration.moments, s[0] / s[0, 0]) for g, s in zip(groups, starts)
        ]
    else:
        shared = isinstance(groups[0].data_rows, slice)
        goals = [s[0] / s[0, 0] for s in sums(data_blocks, None, None if shared else cells)]
    calibrations = [
        replace(
            group.calibration,
            offset=None if group.calibration.offset is None else own.offset[group.rows],
            mean_weight=weigher.mean_weight,
            sized_as=own.start[group.rows],
            variance=start[2] / start[1, 0] - (start[1] / start[1, 0]) ** 2,
        )
        for group, start in zip(groups, starts)
    ]
    goal, solutions = np.concatenate(goals), [group.solution for group in groups]
    gap, history = np.zeros_like(goal), []  # type: ignore[var-annotated]
    for _ in range(MOST_PASSES):
        found = [
            _aimed(calibration, target).solve(warm.theta)
            for calibration, target, warm in zip(
                calibrations, np.split(goal - gap, cuts), solutions
            )
        ]
        solutions = [solution for solution in found if solution is not None]
        if len(solutions) < len(found):
            break
        finish = matcher.joined(solutions)[1]
        reached = sums(blocks, replace(weigher, finish=finish))
        measured = np.concatenate(
            [
                whole[0] / start[0, 0] - c.moments.design.tdot(solution.weights) / c.start.sum()
                for whole, start, c, solution in zip(reached, starts, calibrations, solutions)
            ]
        )
        if np.abs(measured - gap).max() < SETTLED:
            return finish
        history = [*history[-REMEMBERED:], (measured, measured - gap)]
        gap = _extrapolated(history)
    raise InfeasibleError(
        "The targets can be met on a subsample, but were not met on all rows. They lie at the "
        "edge of what is possible: loosen the bounds or the cap, or allow more memory=."
    )


def _aimed(calibration: Calibration, target: Array) -> Calibration:
    return replace(calibration, moments=replace(calibration.moments, target=target))


def _extrapolated(history: Sequence[tuple[Array, Array]]) -> Array:
    """Anderson's mixing: the blend of the last gaps whose changes cancel best."""
    gaps, changes = (np.array(part) for part in zip(*history))
    steps = changes[:-1] - changes[-1]
    sizes = np.linalg.norm(steps, axis=1) + 1e-300
    shares = np.linalg.lstsq(steps.T / sizes, -changes[-1], rcond=1e-8)[0] / sizes
    return gaps[-1] + shares @ (gaps[:-1] - gaps[-1])


def _sums(
    features: Sequence[Features], cells: Cells | None, weigher: Weigher | None, block: Block
) -> Array:
    """Each group's weighted sums; under the starting weights, also those that give a spread."""
    weights = block.start if weigher is None else weigher.finished(block)
    members = None if cells is None else grouped(cells.codes(block.values))
    sums = []
    for code, part in enumerate(features):
        rows = slice(None) if members is None else members.get(code, np.empty(0, int))
        own, size = weights[rows], np.abs(weights[rows])
        if not len(own):
            sums.append(np.zeros((1 if weigher else 3, part.width)))
            continue
        design = Blocks.of(part, [take(block.values, rows)], [len(own)])
        spread = [] if weigher else [design.tdot(size), design.diagonal(size)]
        sums.append(np.array([design.tdot(own), *spread]))
    return np.hstack(sums)


def _keeping_gaps(moments: Moments, start: Array) -> Array:
    """The targets, with missing values keeping the share that they have among all rows."""
    target = moments.target.copy()
    for index, line in enumerate(moments.features.lines, 1):
        if line.absent:  # it follows the mean that it belongs to
            before, after = (line.centre + line.scale * part[index] for part in (target, start))
            target[index - 1] *= (1 - after) / (1 - before)
            target[index] = start[index]
    for span in moments.design.spans:
        missing = span.stop - 2
        target[span.start : missing] *= (1 - start[missing]) / (1 - target[missing])
        target[missing] = start[missing]
    return target
