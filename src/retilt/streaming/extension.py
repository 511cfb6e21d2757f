"""Carry what was found on a subsample over to all rows."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

from retilt.arrays import Array
from retilt.energies.base import Energy, Sum
from retilt.errors import RetiltError
from retilt.fitting.fitter import Fitter
from retilt.matching.matcher import Matcher
from retilt.streaming.calibration import calibrate
from retilt.streaming.drawing import Draw
from retilt.streaming.output import Rule
from retilt.streaming.parts import Piece
from retilt.streaming.passes import Stream
from retilt.streaming.refit import obstacle, refit
from retilt.streaming.weigher import Block, Weigher
from retilt.tilt import Tilt
from retilt.weighting import Tally, Weighting

Extended = tuple[Weighting, Rule]


def extend_fit(
    weighting: Weighting, fitter: Fitter, energy: Energy, draws: Sequence[Draw]
) -> Extended:
    assert weighting.tilt is not None
    reference, matcher = weighting.study.reference, fitter.matcher
    base = replace(weighting.tilt, finish=Sum())
    patch = fitter.scores[0] - base.score(reference.values)
    if reason := obstacle(fitter, energy, draws):
        refitted = f"With {reason}, the energy stays as they left it; Z and exact targets use"
    else:
        base = replace(base, fitted=refit(fitter, energy, base, draws))
        refitted = "Linear terms, Z and exact targets use"
    weighting.study.notes.append(f"The energy was trained on {_drawn(draws)}. {refitted} all rows.")
    columns = _columns(matcher) if matcher else []
    free = replace(base.link, cap=None)
    weigher = Weigher(draws[0].plan, base, columns, draws[0].places, patch, link=free)
    with draws[0].stream(base.columns).keeping(weigher.block, "scoring") as blocks:
        tally = _tally(blocks, weigher)
        mean = tally.total / tally.start_total
        if not mean > 0:
            raise RetiltError("The reference's negative weights outweigh its positive ones.")
        shift = mean - 1 if free.linear else float(np.log(mean))
        weigher = replace(weigher, shift=shift, link=base.link, mean_weight=tally.mean_start)
        scores = base.score(reference.values) + patch
        if matcher:
            weigher = _calibrated(matcher, weigher, blocks, draws, scores - shift)
        tally = _tally(blocks, weigher)
    own = Block(_own_weights(draws[0]), scores, {name: reference.values[name] for name in columns})
    weights = weigher.finished(own) / draws[0].chances
    tilt = replace(base, shift=base.shift + shift, finish=weigher.finish)
    weights *= tally.total / weights.sum()
    return _judged(replace(weighting, weights=weights, tilt=tilt), tally, draws), _rule(weigher)


def extend_match(weighting: Weighting, matcher: Matcher, draws: Sequence[Draw]) -> Extended:
    assert weighting.tilt is not None
    base, mean = replace(weighting.tilt, finish=Sum()), draws[0].census.tally.mean_start
    weigher = Weigher(draws[0].plan, base, base.columns, link=base.link, mean_weight=mean)
    with draws[0].stream(base.columns).keeping(weigher.block, "coding") as blocks:
        weigher = _calibrated(matcher, weigher, blocks, draws, np.zeros(len(draws[0].chances)))
        tally = _tally(blocks, weigher)
    tilt = replace(base, finish=weigher.finish)
    return _judged(replace(weighting, tilt=tilt), tally, draws), _rule(weigher)


def extend_apply(weighting: Weighting, tilt: Tilt, draw: Draw) -> Extended:
    weigher = Weigher(draw.plan, tilt, link=tilt.link, mean_weight=draw.census.tally.mean_start)
    tally = sum(draw.stream(tilt.columns).map(partial(_weighed, weigher), "scoring"), Tally())
    weights = weighting.weights * (tally.total / weighting.weights.sum())
    weighting = replace(weighting, weights=weights, mean_ratio=tally.total / tally.start_total)
    if tilt.replicates:
        weighting.study.notes.append("The model's replicates are left out: they need more memory=.")
    return _judged(weighting, tally, [draw]), _rule(weigher)


def extend_check(weighting: Weighting, weighted: str, draws: Sequence[Draw]) -> Extended:
    draw = draws[0]
    if np.ndim(weighted):
        raise RetiltError("weighted= must name a column, where rows are read in pieces.")
    work = partial(_column_tally, draw.plan.weights, weighted)
    tally = sum(draw.stream([weighted]).map(work, "adding the weights"), Tally())
    weights = weighting.weights / draw.chances
    weighting = replace(weighting, weights=weights * (tally.total / weights.sum()))
    return _judged(weighting, tally, draws), Rule(partial(_column_weights, weighted), [weighted])


def _rule(weigher: Weigher) -> Rule:
    return Rule(weigher, [*weigher.base.columns, weigher.plan.weights])


def _column_weights(name: str | None, piece: Piece) -> Array:
    return piece.table.weights(name, "weights", whole=False)


def _column_tally(start: str | None, weighted: str, piece: Piece) -> Tally:
    return Tally.of(_column_weights(start, piece), _column_weights(weighted, piece))


def _weighed(weigher: Weigher, piece: Piece) -> Tally:
    return weigher.tally(weigher.block(piece))


def _tally(blocks: Stream, weigher: Weigher) -> Tally:
    return sum(blocks.map(weigher.tally, "adding the weights"), Tally())


def _own_weights(draw: Draw) -> Array:
    return draw.plan.start(draw.table)


def _columns(matcher: Matcher) -> list[str]:
    """What the last step reads: one column at least, which gives the number of rows."""
    names = list(matcher.cells.columns) if matcher.cells else []
    for group in matcher.groups:
        features = group.calibration.moments.features
        names += [name for line in features.lines for name in (*line.columns, *line.where)]
        names += [name for cells in features.cells for name in cells.columns]
    return list(dict.fromkeys(names)) or matcher.study.on[:1]


def _calibrated(
    matcher: Matcher, weigher: Weigher, blocks: Stream, draws: Sequence[Draw], scores: Array
) -> Weigher:
    study = matcher.study
    # Under a numeric `within`, the data's weights are learned, and exist only on the subsample.
    learned = any(study.schema[name].levels is None for name in study.within)
    with ExitStack() as stack:
        data = None
        if draws[1:] and not draws[1].complete and matcher.goal and not learned:
            base = replace(weigher.base, fitted=Sum())
            reader = Weigher(draws[1].plan, base, weigher.columns)
            data = stack.enter_context(
                draws[1].stream(weigher.columns).keeping(reader.block, "coding")
            )
        own = Block(_own_weights(draws[0]), scores, {})
        return replace(weigher, finish=calibrate(matcher, weigher, blocks, data, own))


def _drawn(draws: Sequence[Draw]) -> str:
    drawn, rows = sum(len(d.chances) for d in draws), sum(d.census.tally.rows for d in draws)
    return f"a random subsample of {drawn:,} of the {rows:,} rows"


def _judged(weighting: Weighting, tally: Tally, draws: Sequence[Draw]) -> Weighting:
    weighting.study.notes.append(
        "The weights' range, total and effective size are those of all rows; the other figures "
        f"come from {_drawn(draws)}."
    )
    data_rows = draws[1].census.tally.rows if draws[1:] else None
    return replace(weighting, tally=tally, data_rows=data_rows)
