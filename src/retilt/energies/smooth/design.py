"""A list of terms as a design: a table lookup a column or pair, whatever the basis."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

import numpy as np

from retilt.arrays import Array, added
from retilt.energies.rows import Binned
from retilt.energies.smooth import kernels
from retilt.energies.smooth.fitted import FittedTables, pair_codes
from retilt.energies.smooth.terms import Box, Curve, Products, Surface, Term
from retilt.runtime import each, flowing
from retilt.solvers.design import Design, sketch

SKETCH_ROWS = 6_000
SKETCH_ROWS_PER_TERM = 20


class TermDesign(Design):
    """Its expanded form is one flat array: the tables, the products' and the boxes' factors."""

    def __init__(self, binned: Binned, terms: Sequence[Term]) -> None:
        self.binned, self.terms, self.rows = binned, list(terms), len(binned)
        ends = [0, *accumulate(term.width for term in terms)]
        self.spans, self.width = [slice(*pair) for pair in pairwise(ends)], ends[-1]
        curves = {t.column: t for t in terms if isinstance(t, Curve)}
        self.surfaces = {t.columns: t for t in terms if isinstance(t, Surface)}
        tables: dict[object, Curve | Surface] = dict([*curves.items(), *self.surfaces.items()])
        starts = [0, *accumulate(term.size for term in tables.values())]
        self.starts = np.array(starts)
        self.columns = np.array(list(curves), np.int64)
        self.joint = np.empty((len(self.surfaces), self.rows), np.uint16)
        self.pair_lines = np.arange(len(self.surfaces))
        each(
            lambda job: pair_codes(binned, job[0].columns, job[0].groups, job[1]),
            zip(self.surfaces.values(), self.joint),
            self.rows,
        )
        self.pairs = np.vstack([t.pairs for t in terms if isinstance(t, Products)])
        self.boxes = [term for term in terms if isinstance(term, Box)]
        self.flags = np.array([box.inside for box in self.boxes], np.uint8).reshape(-1, self.rows)
        self.first_product = next_product = starts[-1]
        self.first_box = next_box = next_product + len(self.pairs)
        self.size = next_box + len(self.boxes)
        place = dict(zip(tables, starts))
        self.places = []
        for term in terms:
            if isinstance(term, Curve | Surface):
                start = place[term.column if isinstance(term, Curve) else term.columns]
                self.places.append(slice(start, start + term.size))
            elif isinstance(term, Box):
                self.places.append(slice(next_box, next_box := next_box + 1))
            else:
                self.places.append(slice(next_product, next_product := next_product + term.width))

    def expand(self, theta: Array) -> Array:
        flat = np.zeros(self.size, np.float32)
        for term, span, place in zip(self.terms, self.spans, self.places):
            own = theta[span].astype(np.float32)
            flat[place] += term.table(own) if isinstance(term, Curve | Surface) else own
        return flat

    def collect(self, sums: Array) -> Array:
        parts = [
            term.project(sums[place]) if isinstance(term, Curve | Surface) else sums[place]
            for term, place in zip(self.terms, self.places)
        ]
        return np.concatenate(parts).astype(float)

    def dot_rows(self, expanded: Array, rows: slice) -> Array:
        scores = np.zeros(rows.stop - rows.start, np.float32)
        self._pass(
            scores, rows, expanded, kernels.add_tables, kernels.add_products, kernels.add_flags
        )
        return scores

    def tdot_rows(self, values: Array, rows: slice) -> Array:
        sums = np.zeros(self.size, np.float32)
        self._pass(values, rows, sums, kernels.sum_tables, kernels.sum_products, kernels.sum_flags)
        return sums

    def _pass(self, values: Array, rows: slice, flat: Array, *steps: Callable[..., None]) -> None:
        tables, products, flags = steps
        binned, start = self.binned, rows.start
        tables(values, start, binned.cells, self.columns, self.starts, flat)
        tables(values, start, self.joint, self.pair_lines, self.starts[len(self.columns) :], flat)
        products(values, start, binned.coordinates, self.pairs, flat[self.first_product :])
        flags(values, start, self.flags, flat[self.first_box :])

    def hessian(self, curvature: Array, oddity: Array) -> tuple[Array, dict[Term, Array]]:
        """A sketch of the narrow terms' joint Hessian, and each wide term's diagonal."""
        narrow = [term for term in self.terms if not term.wide]
        width = sum(term.width for term in narrow)
        count = max(SKETCH_ROWS, SKETCH_ROWS_PER_TERM * width)
        rows, weights = sketch(curvature * oddity, count)
        weights = weights / oddity[rows]

        def gram(part: slice) -> Array:
            binned = Binned(self.binned.grid, self.binned.cells.take(rows[part], axis=1))
            features = np.concatenate([term.features(binned, rows[part]) for term in narrow])
            features *= np.sqrt(weights[part]).astype(np.float32)
            return (features @ features.T).astype(float)

        count = 2 * -(-len(rows) * width // 4_000_000)
        parts = [slice(*p) for p in pairwise(len(rows) * k // count for k in range(count + 1))]
        hessian = added(flowing(gram, parts) if len(rows) * width > 300_000 else map(gram, parts))
        exact = self.tdot(curvature)
        rare = np.concatenate([np.full(t.width, t.indicator) for t in narrow])
        own = np.concatenate([exact[s] for t, s in zip(self.terms, self.spans) if not t.wide])
        diagonal = np.diag_indices(width)
        # A sketch may miss a rare indicator's rows; float32 sums may leave it indefinite.
        hessian[diagonal] = np.where(
            rare & (own > 2 * hessian[diagonal]), own, hessian[diagonal] * (1 + 2e-5)
        )
        cells = self.binned.cells
        return hessian, {
            term: np.bincount(cells[term.column], curvature, term.size)
            for term in self.terms
            if isinstance(term, Curve) and term.wide
        }

    def fitted(self, theta: Array) -> FittedTables:
        flat = self.expand(theta)
        sides = [box.sides for box in self.boxes]
        return FittedTables(
            tables=flat[: self.first_product],
            starts=self.starts,
            columns=self.columns,
            surfaces=[[list(t.columns), list(t.groups)] for t in self.surfaces.values()],
            pairs=self.pairs,
            products=flat[self.first_product : self.first_box],
            sides=np.vstack([np.empty((0, 4), np.int64), *sides]),
            ends=np.array([0, *accumulate(map(len, sides))]),
            boxes=flat[self.first_box :],
        )
