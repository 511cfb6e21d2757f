"""Terms that could correct a finished fit, when more rows are at hand than it was trained on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement, pairwise

import numpy as np

from retilt.arrays import Array
from retilt.energies.base import Fitted
from retilt.energies.rows import Binned, Grid
from retilt.energies.smooth import kernels
from retilt.energies.smooth.design import TermDesign
from retilt.energies.smooth.fitted import FittedTables
from retilt.energies.smooth.scout import ALL_PRODUCTS_COLUMNS, Scout
from retilt.energies.smooth.terms import Box, Curve, Products, Surface, Term, pair_bases

WIDTHS = (500, 1400)
ROWS_PER_TERM = 350  # the Hessian must fit in the memory that held these rows


def corrections(scout: Scout, fitted: Fitted) -> list[Term]:
    """The intercept; the kinds of term that the fit has; then the other columns' curves."""
    terms, room = {}, np.clip(len(scout.binned) // ROWS_PER_TERM, *WIDTHS)
    tables = [part for _, part in fitted.parts() if isinstance(part, FittedTables)]
    for term in _offers(scout, tables):
        width = 0 if term.wide else term.width
        if term.key not in terms and width <= room:
            terms[term.key], room = term, room - width
    return list(terms.values())


def _offers(scout: Scout, tables: Sequence[FittedTables]) -> Iterator[Term]:
    yield scout.intercept()
    products = {"linear": {(column, scout.one) for column in scout.numbers}}
    products["known"] = {(a, b) for part in tables for a, b in part.pairs.tolist() if b < scout.one}
    if len(scout.numbers) <= ALL_PRODUCTS_COLUMNS:
        products["new"] = set(combinations_with_replacement(scout.numbers, 2)) - products["known"]
    for name, pairs in products.items():
        if pairs:
            yield Products(key=("products", name), price=1, pairs=np.array(sorted(pairs)))
    for part in tables:
        for start, end in pairwise(part.ends.tolist()):
            sides = part.sides[start:end]
            yield Box(key=("box", sides.tobytes()), price=0.5, sides=sides, inside=np.empty(0))
    known = sorted({column for part in tables for column in part.columns.tolist()})
    yield from _curves(scout, known)
    for level in (0, 1):
        for part in tables:
            yield from (_surface(scout, tuple(pair), level) for pair, _ in part.surfaces)
    yield from _curves(scout, range(len(scout.axes)))


def _curves(scout: Scout, columns: Sequence[int]) -> Iterator[Term]:
    for column in columns:
        share = scout.axes[column].share
        for name, basis in scout.bases[column].items():
            if name not in (4, 13):
                key, price = ("curve", column, name), scout.column_price
                yield Curve(key=key, price=price, column=column, share=share, basis=basis)


def _surface(scout: Scout, pair: tuple[int, ...], level: int) -> Term:
    """Coarse at level 0 and fine at level 1, as far as each column has the values for it."""
    groups, bases = zip(*(pair_bases(scout.axes[column]) for column in pair))
    names = [list(own)[min(len(own) - 1, 1 + 2 * level)] for own in bases]
    return Surface(
        key=("surface", pair, *names), price=scout.column_price, columns=(pair[0], pair[1]),
        groups=(groups[0], groups[1]), down=bases[0][names[0]], across=bases[1][names[1]],
    )  # fmt: skip


def design_on(grid: Grid, terms: Sequence[Term], cells: Array) -> TermDesign:
    """The terms on any rows: a box marks its rows anew."""

    def placed(box: Box) -> Box:
        inside = np.empty(cells.shape[1], np.uint8)
        kernels.mark_box(cells, box.sides, inside)
        return replace(box, inside=inside)

    return TermDesign(Binned(grid, cells), [placed(t) if isinstance(t, Box) else t for t in terms])
