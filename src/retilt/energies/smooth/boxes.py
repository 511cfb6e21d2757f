"""Find boxes in the residual: sharp edges, which smooth terms would need hundreds to follow."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from retilt.arrays import Array
from retilt.energies.rows import Binned
from retilt.energies.smooth import kernels
from retilt.energies.smooth.terms import Box
from retilt.runtime import each

Side = tuple[int, ...]  # column, low, high, and whether the cell must be in that range

MOST_SIDES = 6
SLACK = 3.0  # a box this far short of its price is tried: overlap hides some of its gain
SEARCH_CELLS = 600_000  # rows times columns for the search; cuts are then set on all rows


class BoxSearch:
    """Works on its own copy of the slopes, and takes each box that it finds out of them."""

    def __init__(self, binned: Binned, slope: Array, curvature: Array) -> None:
        self.cells, self.slope, self.curvature = binned.cells, slope.copy(), curvature
        self.categorical = binned.grid.categorical
        self.sizes = np.array([axis.size for axis in binned.grid.axes])
        self.columns = np.arange(len(self.sizes))
        self.prices = np.log(2 * len(self.sizes) * np.minimum(self.sizes, 100))
        self.rows = len(slope)
        self.few = min(self.rows, max(20_000, SEARCH_CELLS // len(self.sizes)))
        self.whole = {rows: float(curvature[:rows].sum()) + 1e-9 for rows in (self.few, self.rows)}

    def find(
        self,
        seeds: Sequence[tuple[int, ...]],
        parents: list[Box],
        most: int,
        *,
        afresh: bool = True,
    ) -> list[Box]:
        """New boxes: from nothing, along each seed's one or two columns, and within each parent."""
        starts = [self.columns] * afresh + [np.array(seed) for seed in seeds if len(seed) == 1]
        jobs: list[Callable[[], list[Side]]] = [
            partial(self._along, columns, wanted) for columns in starts for wanted in (0, 1)
        ]
        jobs += [
            partial(self._across, pair, wanted) for pair in seeds if pair[1:] for wanted in (0, 1)
        ]
        jobs += [partial(self._within, _sides(parent)) for parent in parents]
        drafts = each(lambda job: self._polish(job(), self.rows), jobs, self.rows)
        taken = {parent.key for parent in parents}
        found: list[Box] = []
        for sides, promised in sorted(drafts, key=lambda draft: -draft[1]):
            if promised > -SLACK and len(found) < most:
                sides, gain = self._polish(sides, self.rows)
                box = self._box(sides)
                if sides and gain > max(-SLACK, promised / 4) and box.key not in taken:
                    taken.add(box.key)
                    found.append(box)
                    self._shift(box.inside, self._step(box.inside))
        return found

    def revise(self, box: Box) -> Box:
        """The box with its cuts set anew, now that the other terms have changed."""
        self._shift(box.inside, -box.theta[0])
        revised = self._box(self._polish(_sides(box), self.rows)[0] or _sides(box))
        revised.theta[0], revised.precision = self._step(revised.inside), box.precision
        self._shift(revised.inside, revised.theta[0])
        return revised

    def _along(self, columns: Array, wanted: int) -> list[Side]:
        """A first cut gains the same on either side, and the box may lie on either."""
        rows = self.rows if len(columns) == 1 else self.few
        return self._grow([(*self._best([], columns, rows)[2][:3], wanted)])

    def _across(self, pair: tuple[int, ...], wanted: int) -> list[Side]:
        """An interaction may show in neither column alone, so start from half of the first."""
        middle = int(np.median(self.cells[pair[0], :999]))
        half = (pair[0], middle if self.categorical[pair[0]] else 0, middle, wanted)
        sides = [half, self._best([half], np.array(pair[1:]), self.rows)[2]]
        return self._grow(self._polish(sides, self.rows)[0])

    def _within(self, parent: list[Side]) -> list[Side]:
        """The parent's best part, or its sibling's."""
        drafts = [
            parent,
            *(
                [*parent[:k], (*side[:3], 1 - side[3]), *parent[k + 1 :]]
                for k, side in enumerate(parent)
            ),
        ]
        tries = [(self._best(sides, self.columns, self.few), sides) for sides in drafts]
        (_, _, side), sides = max(tries, key=lambda tried: tried[0][0] - self._price(tried[1]))
        return self._grow([*sides, side]) if len(sides) < MOST_SIDES else []

    def _grow(self, sides: list[Side]) -> list[Side]:
        """Add sides while they pay, and one more, which may pay once the others have moved."""
        while len(sides) < MOST_SIDES:
            narrowed, plain, side = self._best(sides, self.columns, self.few)
            sides = [*sides, side]
            if narrowed <= plain:
                break
        return self._polish(sides, self.few, self.columns)[0]

    def _polish(
        self, sides: list[Side], rows: int, columns: Array | None = None
    ) -> tuple[list[Side], float]:
        """Move each side along its column or to one of `columns`, or drop it. Also the net gain."""
        gain, sides = -np.inf, list(sides)
        for side in list(sides):
            sides.remove(side)
            choice = np.array(side[:1]) if columns is None else columns
            narrowed, plain, better = self._best(sides, choice, rows)
            gain = max(narrowed, plain) - self._price(sides)
            if narrowed > plain:
                sides.append(better)
        return sides, gain

    def _best(self, sides: list[Side], columns: Array, rows: int) -> tuple[float, float, Side]:
        side = np.zeros(4, np.int64)
        narrowed, plain = kernels.best_side(
            self.cells, self._inside(sides, rows), self.slope, self.curvature, columns, self.sizes,
            self.categorical, self.prices, self.whole[rows], side,
        )  # fmt: skip
        return narrowed, plain, tuple(side.tolist())

    def _inside(self, sides: list[Side], rows: int) -> Array:
        inside = np.empty(rows, np.uint8)
        kernels.mark_box(self.cells, np.array(sides, np.int64).reshape(-1, 4), inside)
        return inside

    def _price(self, sides: list[Side]) -> float:
        return float(sum(self.prices[side[0]] for side in sides))

    def _box(self, sides: list[Side]) -> Box:
        return Box(
            key=("box", *sorted(sides)),
            price=self._price(sides),
            precision=4.0,
            sides=np.array(sides, np.int64),
            inside=self._inside(sides, self.rows),
        )

    def _step(self, inside: Array) -> float:
        within = float(self.curvature @ inside)
        return -float(self.slope @ inside) / (within * (1 - within / self.whole[self.rows]) + 2)

    def _shift(self, inside: Array, step: float) -> None:
        """The slopes after adding `step` inside the box, with the intercept making up for it."""
        within = self.curvature * inside
        within -= self.curvature * (within.sum() / self.whole[self.rows])
        self.slope += np.float32(step) * within


def _sides(box: Box) -> list[Side]:
    return [tuple(side) for side in box.sides.tolist()]
