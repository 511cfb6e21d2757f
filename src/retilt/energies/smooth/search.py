"""Rounds of: propose terms, fit them with the others, and keep those that earn their price."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from retilt.arrays import Array
from retilt.energies.base import FEW_ROWS, Fit, Fitted, Job, Sum
from retilt.energies.rows import Sample
from retilt.energies.smooth.boxes import BoxSearch
from retilt.energies.smooth.design import TermDesign
from retilt.energies.smooth.evidence import Quadratic, ridge
from retilt.energies.smooth.scout import Scout
from retilt.energies.smooth.terms import Box, Curve, Products, Surface, Term
from retilt.methods import Logistic, Maxent, Objective
from retilt.runtime import announce, each
from retilt.solvers import newton

ROUNDS = 8
WHOLE_SHARE = 0.4
NEW_WIDTH = 400  # observables that one round may add
MOST_WIDTH = 1200
CROWDED_WIDTH = 400  # observables in pairs' surfaces
BOX_ROUNDS = 10
TRIAL_BOX_ROUNDS = 2
KEEPING_UP = 0.88  # of the smooth terms' evidence, which boxes alone must reach in their trial
SHARP_SHARE = 0.2
NEW_BOXES = 16
MOST_BOXES = 80
CONVINCING = 4.0  # log evidence, beyond the prices, that the samples differ at all


def fit_smooth(job: Job) -> Fit:
    sample, rows = job.sample, len(job.offset)
    scout, offset = Scout(sample.binned), job.offset.astype(np.float32)
    weights = job.objective.weights / _design_effect(sample, job.objective)
    objective = replace(job.objective, weights=weights).single()
    search = _search(scout, objective, offset)
    if search.evidence() < CONVINCING + search.price() / 2:
        return Fit.nothing(rows)
    held_out = search.held_out(sample.folds.slivers)
    if rows >= FEW_ROWS:
        return Fit(search.fitted(), held_out)

    def without(held: slice) -> Search:
        kept = objective.weights.copy()
        kept[held] = 0
        return _search(scout, replace(objective, weights=kept), offset)

    # With few rows the choice of terms is itself noisy, so average over each fold's choice too.
    folds = each(without, sample.folds.held)
    scores = [(fold.state.scores - offset)[held] for fold, held in zip(folds, sample.folds.held)]
    members = [((1 - WHOLE_SHARE) / len(folds), fold.fitted()) for fold in folds]
    held_out = (held_out + np.concatenate(scores)) / 2
    return Fit(Sum([(WHOLE_SHARE, search.fitted()), *members]), held_out)


def _search(scout: Scout, objective: Objective, offset: Array) -> "Search":
    if isinstance(objective, Maxent):
        # Its cost falls without end wherever the reference has no row, and a search would find
        # such places. So a classifier picks the terms, and `maxent` sets their coefficients.
        logits = np.log((1 + offset).clip(0.05)) if objective.linear else offset
        search = _search(scout, Logistic(objective.signs, objective.weights), logits)
        search.refit(objective, offset)
        return search
    search = Search(scout, objective, offset)
    search.explore(ROUNDS, until_sharp=True)
    if search.sharp and not search.crowded:
        # Smooth terms that came first blur the edges that are left, so let boxes lead instead.
        rival = Search(scout, objective, offset, search.design.boxes)
        rival.explore(TRIAL_BOX_ROUNDS, smooth=False)
        if rival.worth() > KEEPING_UP * search.worth():
            rival.explore(BOX_ROUNDS, smooth=False)
            rival.explore(ROUNDS)
        search.explore(ROUNDS if rival.worth() < 1.05 * search.evidence() else 0)
        search = max(search, rival, key=Search.worth)
    search.settle(search.terms, enough=0.02, steps=10)
    return search


class Search:
    def __init__(
        self, scout: Scout, objective: Objective, offset: Array, boxes: Sequence[Box] = ()
    ) -> None:
        self.scout, self.objective, self.offset = scout, objective, offset
        self.refused: dict[object, float] = {}
        self.doubted: set[object] = set()
        self.rounds, self.boxes_pay = 0, True
        self._adopt([scout.intercept()])
        self.quadratic = Quadratic(self.design, self.state.curvature, self.scout.oddity)
        self.settle(self.terms, enough=0.01, steps=10)
        self.start = self.state.value
        if boxes:
            self._try([*self.terms, *(replace(box) for box in boxes)])

    @property
    def sharp(self) -> bool:
        """Do boxes of several sides hold a good part of the evidence?"""
        gains = [box.gain for box in self.design.boxes if len(box.sides) > 1]
        return len(gains) > 1 and sum(gains) > SHARP_SHARE * sum(t.gain for t in self.terms)

    @property
    def crowded(self) -> bool:
        """So many surfaces mean structure across the columns, which a network follows better."""
        return (
            self.rounds > 2
            and sum(term.width for term in self.terms if isinstance(term, Surface)) > CROWDED_WIDTH
        )

    def explore(self, rounds: int, *, smooth: bool = True, until_sharp: bool = False) -> None:
        for _ in range(rounds):
            announce(f"Choosing observables, round {self.rounds + 1}")
            before = self.worth()
            self.advance(smooth)
            spent = self.worth() - before < 3 + 0.02 * len(self.quadratic.joint)
            if self.rounds > 1 and (spent or self.crowded or (until_sharp and self.sharp)):
                return

    def _adopt(self, terms: list[Term]) -> None:
        self.terms, self.design = list(terms), TermDesign(self.scout.binned, terms)
        self.problem = newton.Problem(self.design, self.objective, self.offset, ridge(terms))
        self.state = self.problem.at(np.concatenate([term.theta for term in terms]))

    def settle(self, terms: list[Term], enough: float, steps: int) -> None:
        if terms != self.terms:
            self._adopt(terms)
        self.state = newton.refine(
            self.problem, self.state, self.quadratic.inverse(), enough, steps
        )
        for term, span in zip(self.terms, self.design.spans):
            term.theta = self.state.theta[span]

    def refit(self, objective: Maxent, offset: Array) -> None:
        """The same terms under another cost; what they gained under the first still counts."""
        gained, self.objective, self.offset = self.start - self.state.value, objective, offset
        for term in self.terms if objective.linear else ():
            term.theta = np.zeros(term.width)
        self._adopt(self.terms)
        for _ in range(2):
            self.quadratic = Quadratic(self.design, self.state.curvature, self.scout.oddity)
            self.settle(self.terms, enough=0.02, steps=10)
        self.start = self.state.value + gained

    def advance(self, smooth: bool) -> None:
        slope, curvature = self.state.slope, self.state.curvature
        active = {term.column for term in self.terms if isinstance(term, Curve)}
        active |= {column for pair in self.design.surfaces for column in pair}
        active |= {column for box in self.design.boxes for column in box.sides[:, 0].tolist()}
        pairs = self.scout.scan(slope, curvature, active, self.rounds - 1) if self.rounds else []
        new = self._smooth_terms(pairs) if smooth else []
        boxes = BoxSearch(self.scout.binned, slope, curvature)
        old = [boxes.revise(term) if isinstance(term, Box) else term for term in self.terms]
        old = list({term.key: term for term in old}.values())
        parents = [term for term in old if isinstance(term, Box)]
        most = min(NEW_BOXES, MOST_BOXES - len(parents))
        found = boxes.find(
            pairs[: None if not smooth else 4 if self.boxes_pay else 1],
            parents if self.boxes_pay else [],
            most,
        )
        known = {term.key for term in old} | set(self.refused)
        found += self._replacements()
        new += {box.key: box for box in found if box.key not in known}.values()
        self.rounds += 1
        if new or any(a.key != b.key for a, b in zip(old, self.terms)):
            promised = {term.key: term.gain for term in new}
            self._try([*old, *new])
            kept = {term.key for term in self.terms}
            self.refused.update({key: gain for key, gain in promised.items() if key not in kept})
        self.boxes_pay = (
            not smooth or self.rounds == 1 or any(box in new for box in self.design.boxes)
        )

    def _replacements(self) -> list[Box]:
        """Boxes that might do the job of the newest fine curves and pair terms, and better."""
        doubted = {t: _blurred(t, self.scout.one) for t in self.terms if t.key not in self.doubted}
        doubted = {term: columns for term, columns in doubted.items() if columns and term.gain > 3}
        if not doubted:
            return []
        self.doubted.update(term.key for term in doubted)
        theta = np.concatenate([term.theta * (term in doubted) for term in self.terms])
        curvature, scores = self.state.curvature, self.design.dot(theta)
        slope = self.state.slope - curvature * (scores - curvature @ scores / curvature.sum())
        seeds = list(dict.fromkeys(doubted[t] for t in sorted(doubted, key=lambda t: -t.gain)))
        return BoxSearch(self.scout.binned, slope, curvature).find(seeds[:6], [], 6, afresh=False)

    def _try(self, terms: list[Term]) -> None:
        """Fit these terms together, and keep those that earn their price."""
        before, curvature = self.state.value, self.state.curvature
        self._adopt(terms)
        self.quadratic = Quadratic(self.design, curvature, self.scout.oddity)
        self.settle(self.terms, enough=2, steps=4)
        if before - self.state.value > 0.03 * curvature.sum():  # the curvature has moved too
            self.quadratic = Quadratic(self.design, self.state.curvature, self.scout.oddity)
        self.settle(self.terms, enough=1, steps=6)
        gradient = self.state.gradient - ridge(self.terms) * self.state.theta
        self.quadratic.prune({t: gradient[span] for t, span in zip(self.terms, self.design.spans)})
        self._adopt(self.quadratic.terms)
        self.settle(self.terms, enough=0.5, steps=4)

    def _smooth_terms(self, pairs: list[tuple[int, int]]) -> list[Term]:
        scout = self.scout
        known: set[object] = {term.key for term in self.terms}
        residual = self.state.slope, self.state.curvature, known
        again = [pair for pair in self.design.surfaces if pair not in pairs]
        offers = scout.products(*residual) + scout.curves(*residual)
        offers += scout.surfaces(*residual, pairs + again)
        # The appraisal ignores overlap, and so understates: a third of the price earns a trial.
        offers = [t for t in offers if t.gain > max(t.price / 3, 1.5 * self.refused.get(t.key, 0))]
        offers.sort(
            key=lambda term: (term.price - term.gain) / np.sqrt(1 if term.wide else term.width)
        )
        room = min(NEW_WIDTH, MOST_WIDTH - len(self.quadratic.joint))
        new = []
        for term in offers:
            if term.wide or term.width <= room:
                new.append(term)
                room -= 0 if term.wide else term.width
        return new

    def evidence(self) -> float:
        """The log of how much likelier the terms make the rows than "no difference" does."""
        return self.start - self.state.value - self.quadratic.occam()

    def price(self) -> float:
        return sum(term.price for term in self.terms)

    def worth(self) -> float:
        return self.evidence() - self.price()

    def fitted(self) -> Fitted:
        return self.design.fitted(self.state.theta)

    def held_out(self, slivers: list[slice]) -> Array:
        """Each sliver's scores after one Newton step away from its own rows."""
        design, state = self.design, self.state
        inverse = self.quadratic.inverse(1 - 1 / max(2, len(slivers)))

        def score(rows: slice) -> Array:
            own = design.collect(design.tdot_rows(state.slope[rows], rows))
            # A sketched Hessian can overstate the step on a row unlike any that it saw.
            change = design.dot_rows(design.expand(inverse(own)), rows).clip(-2, 2)
            return state.scores[rows] - self.offset[rows] + change

        return np.concatenate(each(score, slivers, design.rows)).astype(float)


def _blurred(term: Term, one: int) -> tuple[int, ...]:
    """The columns along which this term may be standing in for an edge."""
    if isinstance(term, Surface):
        return term.columns
    if isinstance(term, Curve) and term.basis is not None and term.width > 12:
        return (term.column,)
    if isinstance(term, Products) and term.width == 1:
        first, second = term.pairs[0].tolist()
        return (first, second) if first != second != one else ()
    return ()


def _design_effect(sample: Sample, objective: Objective) -> float:
    """How far clusters inflate the noise in any column's pull; evidence is divided by this."""
    if sample.clusters is None:
        return 1.0
    binned, effects = sample.binned, [1.0]
    slope = objective.terms(np.full(len(binned), objective.neutral_score())).slope
    for axis, cells in zip(binned.grid.axes, binned.cells):
        line = (cells == axis.share.argmax()) * 1.0 if axis.categorical else axis.coordinate[cells]
        for side in (objective.signs > 0, objective.signs < 0):
            line[side] -= np.average(line[side], weights=np.abs(slope[side]))
        pulls = slope * line
        effects.append(
            float((np.bincount(sample.clusters, pulls) ** 2).sum() / (pulls @ pulls + 1e-9))
        )
    return max(effects)
