"""Propose terms that would explain the residual."""

from functools import cache
from itertools import combinations, combinations_with_replacement, product
from typing import Any

import numpy as np

from retilt.arrays import Array, added
from retilt.energies.rows import Binned
from retilt.energies.smooth import kernels
from retilt.energies.smooth.evidence import appraise
from retilt.energies.smooth.fitted import pair_codes
from retilt.energies.smooth.terms import (
    DENSE_LEVELS,
    Curve,
    Products,
    Surface,
    Term,
    curve_bases,
    pair_bases,
)
from retilt.runtime import each, lazy, over_partitions

ALL_PRODUCTS_COLUMNS = 24
SCAN_CELLS = 60_000_000  # pairs times rows in one scan, or a few times the table if that is more
PAIRS_SHORTLISTED = 10
WIDEST_SURFACE = 170


class Scout:
    def __init__(self, binned: Binned) -> None:
        self.binned, self.axes = binned, binned.grid.axes
        self.one = len(self.axes)  # the line of ones among the coordinates
        self.numbers = [j for j, axis in enumerate(self.axes) if axis.coordinate.any()]
        self.bases = each(curve_bases, self.axes, len(binned))
        self.column_price = 0.5 + 0.6 * np.log(len(self.axes))
        self.pair_price = 1 + 1.2 * np.log(len(self.axes))
        self._pair_bases = cache(lambda column: pair_bases(self.axes[column]))

    def intercept(self) -> Term:
        return Products(
            key=("intercept",), price=0, precision=1e-6, pairs=np.array([[self.one] * 2])
        )

    def curves(self, slope: Array, curvature: Array, known: set[object]) -> list[Term]:
        def propose(column: int) -> list[Term]:
            share = self.axes[column].share
            sums = kernels.histogram(self.binned.cells[column], slope, curvature, len(share))
            found: list[Term] = []
            for name, basis in self.bases[column].items():
                key = ("curve", column, name)
                if key not in known:
                    term = Curve(
                        key=key, price=self.column_price, column=column, share=share, basis=basis
                    )
                    hessian = sums[:, 1] if basis is None else (basis * sums[:, 1]) @ basis.T
                    found.append(_appraised(term, term.project(sums[:, 0]), hessian))
            return _best(found, 3)

        return [t for ts in each(propose, range(len(self.axes)), len(slope)) for t in ts]

    def products(self, slope: Array, curvature: Array, known: set[object]) -> list[Term]:
        """Linear and quadratic terms: all with one strength, and the strongest with their own."""
        lines = self.binned.coordinates

        def sums(rows: slice) -> Array:
            return ((lines[:, rows] * slope[rows]) @ lines[:, rows].T).astype(float)

        gradient = added(over_partitions(sums, len(slope), 8192))
        squares = lines[:, :20_000] ** 2
        bend = (squares * curvature[:20_000]) @ squares.T * (len(slope) / squares.shape[1])
        linear = [(column, self.one) for column in self.numbers]
        quadratic = np.array(list(combinations_with_replacement(self.numbers, 2)), int).reshape(
            -1, 2
        )
        strength = (gradient**2 / (bend + 1))[quadratic[:, 0], quadratic[:, 1]]
        groups: list[tuple[object, Any, float]] = [("linear", linear, 1.0)]
        if 1 < len(self.numbers) <= ALL_PRODUCTS_COLUMNS:
            groups.append(("quadratic", quadratic.tolist(), 2.0))
        groups += [(pair, [pair], self.column_price) for pair in linear]
        for pair in map(tuple, quadratic[np.argsort(-strength)[:24]].tolist()):
            groups.append((pair, [pair], self.pair_price))
        found: list[Term] = []
        for name, pairs, price in groups:
            if pairs and ("products", name) not in known:
                term = Products(key=("products", name), price=price, pairs=np.array(pairs))
                place = term.pairs[:, 0], term.pairs[:, 1]
                found.append(_appraised(term, gradient[place], bend[place]))
        return found

    @lazy
    def oddity(self) -> Array:
        """How much more often than others each row should enter a sketch of the Hessian.

        Rows far from the bulk, or in a rare level, alone determine some directions.
        """
        lines = self.binned.coordinates[self.numbers]
        head = lines[:, :20_000].astype(float)
        spread = head @ head.T / head.shape[1] + 1e-3 * np.eye(len(lines))
        whiten = np.linalg.inv(np.linalg.cholesky(spread)).astype(np.float32)

        def distances(rows: slice) -> Array:
            return ((whiten @ lines[:, rows]) ** 2).sum(axis=0) / max(1, len(lines))

        oddity = 1 + np.concatenate(over_partitions(distances, len(self.binned), 8192)) ** 2
        for axis, cells in zip(self.axes, self.binned.cells):
            if axis.categorical and axis.size <= DENSE_LEVELS:
                oddity += (0.002 / (axis.share + 1e-9)).astype(np.float32).take(cells)
        return oddity.clip(max=1000).astype(float)

    @lazy
    def groups(self) -> Array:
        counts = [kernels.SCAN_GROUPS if axis.categorical else 7 for axis in self.axes]
        tables = [a.coarse(count, by_quantile=True) for a, count in zip(self.axes, counts)]
        return self.binned.mapped([table.astype(np.uint8) for table in tables])

    def scan(
        self, slope: Array, curvature: Array, active: set[int], turn: int
    ) -> list[tuple[int, int]]:
        """The pairs of columns whose residual has most structure."""
        rows, groups = len(slope), self.groups
        varied = [j for j, axis in enumerate(self.axes) if (axis.share > 0).sum() > 1]
        budget = max(SCAN_CELLS, 4 * groups.size) // (1 if turn < 2 else 4)
        sigmas: dict[tuple[int, int], float] = {}
        # On a wide table all pairs get a share of the rows, and columns that matter get more.
        for columns in (varied, sorted(active)):
            pairs = np.array(list(combinations(columns, 2)), int).reshape(-1, 2)
            count = min(rows, max(4000, budget // max(1, len(pairs))))
            start = min(turn * count % rows, rows - count)
            g, h = slope[start : start + count], curvature[start : start + count]
            found = each(
                lambda part: kernels.scan_pairs(groups, start, g, h, part),  # noqa: B023
                np.array_split(pairs, 4),
                rows,
            )
            sigmas.update(zip(map(tuple, pairs.tolist()), np.concatenate(found).tolist()))
            if count == rows:
                break
        ranked = sorted(sigmas, key=lambda pair: -sigmas[pair])[:PAIRS_SHORTLISTED]
        return [pair for pair in ranked if sigmas[pair] > 1]

    def surfaces(
        self, slope: Array, curvature: Array, known: set[object], pairs: list[tuple[int, int]]
    ) -> list[Term]:
        def propose(pair: tuple[int, int]) -> list[Term]:
            (first, downs), (second, acrosses) = (self._pair_bases(column) for column in pair)
            codes = np.empty(len(slope), np.uint16)
            pair_codes(self.binned, pair, (first, second), codes)
            shape = (first.max() + 1, second.max() + 1)
            sums = kernels.histogram(codes, slope, curvature, shape[0] * shape[1])
            g, h = np.ascontiguousarray(sums.T, np.float32)
            started = any(key[:2] == ("surface", pair) for key in known)  # type: ignore[index]
            found: list[Term] = []
            for (a, down), (b, across) in product(downs.items(), acrosses.items()):
                key, width = ("surface", pair, a, b), len(down) * len(across)
                matched = (a == b and a != 1) or {a, b} & {"levels"} or {a, b} in ({1, 6}, {1, 13})
                widest = WIDEST_SURFACE if started or "levels" in (a, b) else 40
                if matched and width <= widest and key not in known:
                    term = Surface(
                        key=key, price=self.pair_price, columns=pair, groups=(first, second),
                        down=down, across=across,
                    )  # fmt: skip
                    hessian = _surface_hessian(down, across, h.reshape(shape))
                    found.append(_appraised(term, term.project(g), hessian))
            return _best(found, 2)

        return [term for terms in each(propose, pairs, len(slope)) for term in terms]


def _surface_hessian(down: Array, across: Array, curvature: Array) -> Array:
    a, b = len(down), len(across)
    squares = [(basis[:, None] * basis).reshape(len(basis) ** 2, -1) for basis in (down, across)]
    blocks = (squares[0] @ curvature @ squares[1].T).reshape(a, a, b, b)
    return blocks.transpose(0, 2, 1, 3).reshape(a * b, a * b)


def _appraised(term: Term, gradient: Array, hessian: Array) -> Term:
    term.gain, term.precision = appraise(gradient.astype(float), hessian.astype(float))
    return term


def _best(terms: list[Term], count: int) -> list[Term]:
    return sorted(terms, key=lambda term: -term.gain)[:count]
