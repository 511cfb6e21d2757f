"""Refit what is linear on all rows. The subsample gives the Hessian, so a few passes do."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from retilt.arrays import Array, added, generator
from retilt.energies.base import Energy, Fitted, Sum
from retilt.energies.linear import FittedLinear, Linear
from retilt.energies.rows import Binned
from retilt.errors import RetiltError
from retilt.fitting.fitter import Fitter
from retilt.methods import Maxent, Method, Objective
from retilt.solvers import newton
from retilt.solvers.design import Blocks, Design
from retilt.streaming.drawing import Draw
from retilt.streaming.parts import Piece
from retilt.tables.schema import Values, take
from retilt.tilt import Tilt

HESSIAN_ROWS = 500_000
MOST_STEPS = 30


@dataclass(frozen=True)
class _Block:
    """Some rows, as a design reads them, with their part of the cost."""

    rows: Values | Array
    objective: Objective
    offset: Array


@dataclass(frozen=True)
class _Cost:
    """Scales each side's weights as a fit to all rows would. `covered` holds the reference's
    range or levels, in the columns where some of the data was set aside."""

    template: Objective
    factors: Sequence[float]
    neutral: float
    covered: dict[str, tuple[float, float, bool] | Array]

    @classmethod
    def of(cls, fitter: Fitter, method: Method, draws: Sequence[Draw]) -> "_Cost":
        template = method.objective(np.array([False, True]), np.ones(2))
        sizes = np.array([draw.census.tally.ess for draw in draws])
        if isinstance(template, Maxent):
            sizes[:] = sizes.prod() / sizes.sum()
        study, covered = fitter.study, {}  # type: ignore[var-annotated]
        for name in {gap.column for gap in fitter.coverage.gaps if gap.abrupt}:
            own = study.reference.values[name][study.reference.weights != 0]
            covered[name] = (
                (np.fmin.reduce(own), np.fmax.reduce(own), np.isnan(own).any())
                if study.schema[name].levels is None
                else np.unique(own)
            )
        totals = np.array([side.weights.sum() for side in study.sides])
        return cls(template, (sizes / totals).tolist(), np.log(sizes[1] / sizes[0]), covered)

    def objective(self, side: int, values: Values, start: Array) -> Objective:
        weights = start * self.factors[side]
        for name, reach in self.covered.items() if side else ():
            own = values[name]
            if isinstance(reach, tuple):
                weights *= np.where(np.isnan(own), reach[2], (own >= reach[0]) & (own <= reach[1]))
            else:
                weights *= np.isin(own, reach)
        return replace(self.template, signs=np.full(len(start), 2.0 * side - 1), weights=weights)


@dataclass(frozen=True, kw_only=True)
class _Streamed(newton.Problem):
    """Its own rows give only the curvature; the value and gradient are those of `blocks`."""

    passes: Callable[[Callable[[_Block], Array]], Array]
    design_of: Callable[[Any], Design]

    def at(self, theta: Array) -> newton.State:
        sums = self.passes(partial(_visit, self.design_of, theta))
        return self.penalised(replace(super().at(theta), value=sums[0], gradient=sums[1:]))


def _visit(design_of: Callable[[Values | Array], Design], theta: Array, block: _Block) -> Array:
    state = newton.Problem(design_of(block.rows), block.objective, block.offset).at(theta)
    return np.r_[state.value, state.gradient]


def obstacle(fitter: Fitter, energy: Energy, draws: Sequence[Draw]) -> str | None:
    """Why the energy must stay as the subsample left it, if it must."""
    if fitter.study.within:
        return "within="
    if any(draw.census.tally.low < 0 for draw in draws):
        return "negative weights"
    if not energy.flexible:
        plain = isinstance(energy, Linear) and fitter.method.name in ("nce", "maxent")
        return None if plain else "this energy"
    if any(side.clusters for side in fitter.study.sides):
        return "clusters="
    return "this energy" if fitter.grid is None or fitter.method.linear else None


def refit(fitter: Fitter, energy: Energy, tilt: Tilt, draws: Sequence[Draw]) -> Fitted:
    """The fitted energy, improved by all rows."""
    cost = _Cost.of(fitter, Method() if energy.flexible else fitter.method, draws)
    read = partial(_binned if energy.flexible else _plain, replace(tilt, finish=Sum()), cost)
    own = [read(k, side.values, side.weights) for k, side in enumerate(fitter.study.sides)]
    signs, weights = (
        np.concatenate([getattr(block.objective, name) for block in own])
        for name in ("signs", "weights")
    )
    objective = replace(cost.template, signs=signs, weights=weights)
    offset = np.concatenate([block.offset for block in own])
    with _passes(read, tilt, draws) as passes:
        if isinstance(energy, Linear) and not energy.flexible:
            return _named(fitter, energy, objective, offset, passes)
        rows = generator(fitter.study.seed, 9).permutation(len(offset))[:HESSIAN_ROWS]
        some = replace(objective[rows], weights=weights[rows] * (len(offset) / len(rows)))
        cells = np.hstack([block.rows for block in own]).take(rows, axis=1)  # type: ignore[misc]
        assert tilt.grid is not None
        return _flexible(tilt.fitted, Binned(tilt.grid, cells), some.single(), offset[rows], passes)


def _plain(tilt: Tilt, cost: _Cost, side: int, values: Values, start: Array) -> _Block:
    return _Block(values, cost.objective(side, values, start), np.full(len(start), cost.neutral))


def _binned(tilt: Tilt, cost: _Cost, side: int, values: Values, start: Array) -> _Block:
    assert tilt.grid is not None
    offset = (tilt.score(values) + cost.neutral).astype(np.float32)
    return _Block(tilt.grid.cells([values]), cost.objective(side, values, start).single(), offset)


@contextmanager
def _passes(
    read: Callable[[int, Values, Array], _Block], tilt: Tilt, draws: Sequence[Draw]
) -> Iterator[Callable[[Callable[[_Block], Array]], Array]]:
    with ExitStack() as stack:
        streams = [
            stack.enter_context(
                draw.stream(tilt.columns).keeping(
                    partial(_read, partial(read, side), tilt, draw.plan.start), "binning"
                )
            )
            for side, draw in enumerate(draws)
        ]
        yield lambda work: added(x for stream in streams for x in stream.map(work, "refitting"))


def _read(
    read: Callable[[Values, Array], _Block], tilt: Tilt, start: Callable[..., Array], piece: Piece
) -> _Block:
    return read(take(tilt.read(piece.table), slice(None)), start(piece.table))


def _named(
    fitter: Fitter,
    energy: Linear,
    objective: Objective,
    offset: Array,
    passes: Callable[[Callable[[_Block], Array]], Array],
) -> Fitted:
    fitted, sides = fitter.learned, fitter.study.sides
    assert isinstance(fitted, FittedLinear)
    design = Blocks.of(fitted.features, [side.values for side in sides], list(map(len, sides)))
    ridge = energy.ridge(fitted.features, objective)
    problem = _Streamed(
        design, objective, offset, ridge, passes=passes, design_of=partial(_blocks, fitted)
    )
    state = problem.at(fitted.coefficients)
    inverse = newton.curvature_inverse(problem, state.curvature)
    state = newton.refine(problem, state, inverse, 1e-7, MOST_STEPS)
    if not state.gradient @ inverse(state.gradient) < 1e-2:
        raise RetiltError("The fit to all rows did not settle. Allow more memory=, or a penalty=.")
    return FittedLinear.of(fitted.features, state.theta, design, np.abs(objective.weights))


def _blocks(fitted: FittedLinear, values: Values) -> Design:
    return Blocks.of(fitted.features, [values], [len(next(iter(values.values())))])


def _flexible(
    fitted: Fitted,
    binned: Binned,
    objective: Objective,
    offset: Array,
    passes: Callable[[Callable[[_Block], Array]], Array],
) -> Fitted:
    """Add corrections to the fit's terms, and new terms, as far as all rows' evidence bears."""
    from retilt.energies.smooth.corrections import corrections, design_on
    from retilt.energies.smooth.design import TermDesign
    from retilt.energies.smooth.evidence import Quadratic, ridge
    from retilt.energies.smooth.scout import Scout
    from retilt.energies.smooth.terms import Term

    def posed(terms: list[Term]) -> tuple[_Streamed, TermDesign]:
        design_of = partial(design_on, binned.grid, terms)
        own = design_of(binned.cells)
        return _Streamed(
            own, objective, offset, ridge(terms), passes=passes, design_of=design_of
        ), own

    scout = Scout(binned)
    problem, design = posed(corrections(scout, fitted))
    state = problem.at(np.zeros(design.width))
    quadratic = Quadratic(design, state.curvature, scout.oddity)
    quadratic.prune({term: state.gradient[span] for term, span in zip(design.terms, design.spans)})
    problem, design = posed(quadratic.terms)
    start = problem.at(np.concatenate([term.theta for term in quadratic.terms]))
    best = newton.refine(problem, start, quadratic.inverse(), 1.0, 8)
    if len(quadratic.terms) == 1 or not best.value < state.value:
        return fitted
    return Sum([(1.0, fitted), (1.0, design.fitted(best.theta))])
