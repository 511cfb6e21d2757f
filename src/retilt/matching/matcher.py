"""`match` from start to end: each group's moments, its solve, and the replicates."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from retilt.arrays import Array, grouped, shares
from retilt.energies.base import Fitted, Sum
from retilt.energies.linear import FittedGroups
from retilt.errors import InfeasibleError, RetiltError, listed
from retilt.features import cross
from retilt.matching import moments
from retilt.matching.calibration import Calibration, Solution
from retilt.matching.feasibility import solve_or_explain
from retilt.matching.targets import Target, population
from retilt.observables import Observable, levels
from retilt.solvers.design import Blocks
from retilt.study import Study
from retilt.tables.columns import UNKNOWN, find_levels
from retilt.tables.schema import take
from retilt.tilt import Link
from retilt.weighting import Balanced

Goal = Sequence[Observable] | Mapping[tuple[str, ...], Sequence[Target]]


@dataclass(frozen=True)
class _Group:
    rows: Array | slice
    data_rows: Array | slice
    calibration: Calibration
    solution: Solution
    name: str


class Matcher:
    """Solves at once. `goal` is observables, to match the data on, or each group's targets."""

    def __init__(
        self,
        study: Study,
        goal: Goal,
        link: Link,
        tolerance: float = 0.0,
        offset: Array | None = None,
    ) -> None:
        self.study, self.goal = study, goal
        self.population: float | None = None
        by = [
            name for name in study.within if offset is None or study.schema[name].levels is not None
        ]
        self.cells = cross(levels(*by), study.schema, [study.reference.values]) if by else None
        start = study.reference.weights
        mean_weight = start.sum() / np.count_nonzero(start)
        self.groups = []
        for name, key, rows, data_rows in self._split():
            with _naming(name):
                if not start[rows].sum() > 0:
                    raise RetiltError("The starting weights do not sum to more than zero.")
                own = None if offset is None else offset[rows]
                wanted = self._moments(key, rows, data_rows)
                calibration = Calibration(wanted, start[rows], link, tolerance, own, mean_weight)
                self.groups.append(
                    _Group(rows, data_rows, calibration, solve_or_explain(calibration), name)
                )
        study.notes[:] = dict.fromkeys(study.notes)

    def _split(self) -> Iterator[tuple[str, tuple[str, ...], Array | slice, Array | slice]]:
        cells, data, every = self.cells, self.study.data, slice(None)
        if cells is None:
            yield "", (), every, every
            return
        has = [name for name in cells.columns if data and name in data.values]
        if has and len(has) < len(cells.columns):
            raise RetiltError(f"The data has {listed(has)}, but not all of within={cells.columns}.")
        data_groups = grouped(cells.codes(data.values)) if data and has else None
        codes = np.transpose(np.unravel_index(cells.seen, cells.radices))
        for index, rows in grouped(cells.codes(self.study.reference.values)).items():
            key = tuple(labels[code] for labels, code in zip(cells.labels, codes[index]))
            data_rows = every if data_groups is None else data_groups.get(index, np.empty(0, int))
            yield f"{cells.title}={cells.names[index]}", key, rows, data_rows

    def _moments(
        self, key: tuple[str, ...], rows: Array | slice, data_rows: Array | slice
    ) -> moments.Moments:
        study = self.study
        values = take(study.reference.values, rows)
        if isinstance(self.goal, Mapping):
            targets = self.goal.get(key) or self.goal.get(()) or self._loosely(key)
            counted = population(targets, study.notes)
            self.population = None if self.cells else counted
            return moments.of_targets(
                targets, study.schema, values, study.reference.weights[rows], study.notes
            )
        assert study.data is not None
        weights = study.data.weights[data_rows]
        if not weights.sum() > 0:
            raise RetiltError("The data has no rows to match. Merge groups, or drop this one.")
        used = np.flatnonzero(weights) if not weights.all() else slice(None)
        sides = [values, take(take(study.data.values, data_rows), used)]
        return moments.of_sample(self.goal, study.schema, sides, weights[used])

    def _loosely(self, key: tuple[str, ...]) -> Sequence[Target]:
        assert isinstance(self.goal, Mapping)
        for given, targets in self.goal.items():
            if all(find_levels((a,), (b,)) != [UNKNOWN] for a, b in zip(given, key)):
                return targets
        raise RetiltError("The targets have none for this group. Add them, or drop its rows.")

    @property
    def solved(self) -> tuple[Array, Fitted]:
        return self.joined([group.solution for group in self.groups])

    def joined(self, solutions: Sequence[Solution]) -> tuple[Array, Fitted]:
        weights = np.empty(len(self.study.reference))
        for group, solution in zip(self.groups, solutions):
            weights[group.rows] = solution.weights
        parts = [solution.fitted for solution in solutions]
        return weights, FittedGroups(self.cells, parts) if self.cells else Sum([(1.0, parts[0])])

    @property
    def balanced(self) -> list[Balanced]:
        return [
            Balanced(
                g.calibration.moments.features,
                g.rows,
                g.data_rows,
                g.solution.active,
                not g.calibration.tolerance,
            )
            for g in self.groups
        ]

    def again(
        self, start: Array, data_weights: Array | None, offset: Array | None = None
    ) -> tuple[Array, Fitted]:
        """The same for resampled weights, starting warm. The cap follows each row's resampling."""
        solutions = []
        for group in self.groups:
            wanted, own = group.calibration.moments, start[group.rows]
            with _naming(group.name):
                if not own.sum() > 0 or not (
                    data_weights is None or data_weights[group.data_rows].sum() > 0
                ):
                    raise InfeasibleError("No rows were drawn.")
                if data_weights is not None and self.study.data is not None:
                    values, mass = (
                        take(self.study.data.values, group.data_rows),
                        data_weights[group.data_rows],
                    )
                    target = Blocks.of(wanted.features, [values], [len(mass)]).tdot(shares(mass))
                    wanted = replace(wanted, target=target)
                calibration = replace(
                    group.calibration, moments=wanted, start=own, sized_as=group.calibration.start,
                    offset=None if offset is None else offset[group.rows],
                )  # fmt: skip
                solution = calibration.solve(group.solution.theta) or calibration.solve()
                if solution is None:
                    raise InfeasibleError("The targets cannot be met on the rows that were drawn.")
                solutions.append(solution)
        return self.joined(solutions)


@contextmanager
def _naming(group: str) -> Iterator[None]:
    try:
        yield
    except RetiltError as error:
        if group:
            error.args = (f"In the group {group}: {error}",)
        raise
