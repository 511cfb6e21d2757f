"""`infonce`: a softmax of the scores must pick the data row out from among its rivals."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from itertools import pairwise
from math import ceil
from typing import NamedTuple

import numpy as np

from retilt import losses
from retilt.arrays import Array
from retilt.methods.objectives import Objective, Terms
from retilt.runtime import lazy

UNEVEN_DRAWS = 3  # draws a reference row where weights differ, so that light rows count too


class Contests(NamedTuple):
    """In each contest, the row in `picks` meets the team in `meets`, and counts for its `stakes`.

    `rivals` lists the teams' rows, one team after the other; `sizes` are the teams' lengths.
    Contests share teams, so the work grows with the rows and not with K.
    """

    picks: Array
    meets: Array
    stakes: Array
    rivals: Array
    sizes: Array


@dataclass(frozen=True)
class _Choice(Objective):
    """A contest's cost lies on its data row. Rows meet only within a run of equal `groups`.

    The curvature is the diagonal of the Hessian (Gauss-Newton's, if `squared`).
    """

    groups: Array
    squared: bool

    @abstractmethod
    def arrange(self) -> Contests: ...

    @lazy
    def contests(self) -> Contests:
        return self.arrange()

    @property
    def loss(self) -> losses.Loss:
        return losses.SQUARED if self.squared else losses.LOG

    @property
    def mass(self) -> float:
        return float(self.weights @ (self.signs > 0))

    def neutral_score(self) -> float:
        return 0.0

    def __getitem__(self, rows: slice | Array) -> Objective:
        signs, weights, groups = self.signs[rows], self.weights[rows], self.groups[rows]
        return replace(self, signs=signs, weights=weights, groups=groups)

    def pull(self, ratios: Array) -> Array:
        """Under the squared loss a rival's is negative where a stronger one takes its share."""
        return -self.signs * self.terms(np.log(ratios.clip(1e-30, 1e30))).slope

    def terms(self, scores: Array) -> Terms:
        picks, meets, stakes, rivals, sizes = self.contests
        if not len(picks):
            return Terms(*np.zeros((3, len(scores)), scores.dtype))
        starts, theirs = np.cumsum(sizes) - sizes, scores[rivals].astype(float)
        top = np.maximum.reduceat(theirs, starts)
        part = np.exp(theirs - top.repeat(sizes))
        total = np.add.reduceat(part, starts)
        part /= total.repeat(sizes)  # each rival's part of its team's chance
        margin = scores[picks] - (top + np.log(total))[meets]
        surprise = np.logaddexp(0, -margin)
        hit, miss = np.exp(-surprise), -np.expm1(-surprise)

        def team(per_contest: Array) -> Array:
            return np.bincount(meets, per_contest, len(sizes)).repeat(sizes)

        if self.squared:
            focus = np.add.reduceat(part**2, starts)
            missed = stakes * miss**2
            value = missed * (1 + focus[meets])
            pull, bend = 2 * value * hit, 2 * value * hit**2
            push = part * (team(pull) + 2 * (part - focus.repeat(sizes)) * team(missed))
            squares = 1 + hit**2 + miss**2 * focus[meets]
            their_bend = 2 * part**2 * (team(missed * squares) - 2 * part * team(missed * miss))
        else:
            value, pull = stakes * surprise, stakes * miss
            bend, push = pull * hit, part * team(pull)
            their_bend = push - part**2 * team(pull * miss)

        def rows(places: Array, values: Array) -> Array:
            return np.bincount(places, values, len(scores)).astype(scores.dtype, copy=False)

        curvature = rows(picks, bend) + rows(rivals, their_bend.clip(0))
        return Terms(rows(picks, value), rows(rivals, push) - rows(picks, pull), curvature)


@dataclass(frozen=True)
class InfoNCE(_Choice):
    """Rivals are drawn from the reference rows at hand, so the two sides must be shuffled together.

    They are drawn in proportion to their weights: weights inside a softmax would bias it.
    """

    rivals: int

    def arrange(self) -> Contests:
        ends = [0, *(1 + np.flatnonzero(np.diff(self.groups))).tolist(), len(self.groups)]
        parts, teams = [Contests(*np.zeros((5, 0), np.int64))], 0
        for start, end in pairwise(ends):
            signs = self.signs[start:end] * (self.weights[start:end] != 0)
            data, reference = start + np.flatnonzero(signs > 0), start + np.flatnonzero(signs < 0)
            if len(data) and len(reference):
                parts.append(self._draw(data, reference, teams))
                teams += len(parts[-1].sizes)
        return Contests(*map(np.concatenate, zip(*parts)))

    def _draw(self, data: Array, reference: Array, first_team: int) -> Contests:
        weights = np.abs(self.weights[reference], dtype=float)
        weights /= weights.max()
        even = weights.min() == 1
        # No team is so large that it could hold one row twice.
        size = min(self.rivals, int(weights.sum()))
        teams = ceil(len(reference) * (1 if even else UNEVEN_DRAWS) / size)
        marks = (np.arange(teams * size) + 0.5) * (weights.sum() / (teams * size))
        drawn = marks.astype(np.int64) if even else np.searchsorted(np.cumsum(weights), marks)
        # Every data row and every team takes part; a row that does so twice splits its weight.
        turns = np.arange(max(len(data), teams))
        own = turns % len(data)
        stakes = (self.weights[data] / np.bincount(own))[own]
        rivals = reference[drawn].reshape(size, teams).T.ravel()
        return Contests(data[own], first_team + turns % teams, stakes, rivals, np.full(teams, size))


@dataclass(frozen=True)
class Softmax(_Choice):
    """Each group is one contest: a data row and its own rivals, such as a label's other classes.

    A slice may cut a group, since the choice among the candidates that are left is a softmax too.
    """

    def arrange(self) -> Contests:
        groups = np.cumsum(np.diff(self.groups, prepend=self.groups[:1]) != 0)
        is_data, count = self.signs > 0, len(self.groups)
        sizes = np.bincount(groups[~is_data], minlength=count)
        whole = (sizes > 0) & (np.bincount(groups[is_data], minlength=count) > 0)
        picks, rivals = (np.flatnonzero(side & whole[groups]) for side in (is_data, ~is_data))
        return Contests(picks, np.arange(len(picks)), self.weights[picks], rivals, sizes[whole])

    def terms(self, scores: Array) -> Terms:
        # Where one candidate's gain is another's loss, the true curvature is up to twice the
        # diagonal's, and Newton's steps would swing to and fro.
        value, slope, curvature = super().terms(scores)
        return Terms(value, slope, 1.5 * curvature)
