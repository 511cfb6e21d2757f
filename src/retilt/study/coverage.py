"""Where, column by column, the data has rows and the reference has none."""

from dataclasses import dataclass

import numpy as np

from retilt.arrays import Array, shares
from retilt.errors import listed
from retilt.runtime import each
from retilt.study.sides import Study
from retilt.tables.schema import Field
from retilt.tables.sequences import SequenceTable

CHANCE = 1e-3  # that any column of two like samples shows a gap
ABRUPT = 25  # times as many data rows past the reference's end as lie between its last rows
EDGE_ROWS = 10


@dataclass(frozen=True)
class Gap:
    """`abrupt` gaps are set aside before the fit; a tail that merely thins out is not."""

    column: str
    place: str
    rows: Array
    abrupt: bool = True


@dataclass(frozen=True)
class Coverage:
    gaps: list[Gap]
    notes: list[str]
    mass: Array  # each data row's share of the absolute weight

    def marks(self, *, abrupt: bool = False) -> Array:
        marked = np.zeros(len(self.mass), bool)
        for gap in self.gaps:
            marked[gap.rows] |= gap.abrupt or not abrupt
        return marked

    @property
    def share(self) -> float:
        return min(1.0, float(self.mass @ self.marks()))

    def describe(self, most: int = 3) -> str:
        gaps = sorted(self.gaps, key=lambda gap: -self.mass[gap.rows].sum())
        places = [
            f"{gap.place} ({self.mass[gap.rows].sum():.1%} of the data)" for gap in gaps[:most]
        ]
        return "; ".join(places) + f"; and {len(gaps) - most} more" * (len(gaps) > most)


def cover(study: Study) -> Coverage:
    assert study.data is not None
    reference, data = study.reference, study.data
    used = [slice(None) if s.weights.all() else np.flatnonzero(s.weights) for s in study.sides]
    # A letter that one side happens to lack at some position is no gap: the others speak for it.
    letters = reference.table.spelling.places if isinstance(reference.table, SequenceTable) else ()
    names = [name for name in study.schema if name in data.values and name not in letters]

    def look(name: str) -> tuple[list[Gap], list[str]]:
        field, own, other = (
            study.schema[name],
            reference.values[name][used[0]],
            data.values[name][used[1]],
        )
        if field.levels is None:
            return _number_gaps(field, own, other, CHANCE / len(names)), []
        return _level_gaps(field, own, other)

    found = each(look, names, len(reference) + len(data))
    places = np.arange(len(data))[used[1]]
    gaps = [Gap(g.column, g.place, places[g.rows], g.abrupt) for gaps, _ in found for g in gaps]
    return Coverage(
        gaps, [note for _, notes in found for note in notes], shares(np.abs(data.weights))
    )


def _level_gaps(field: Field, reference: Array, data: Array) -> tuple[list[Gap], list[str]]:
    own, other = (np.bincount(c, minlength=len(field.levels or ()) + 1) for c in (reference, data))

    def lacking(has: Array, lacks: Array) -> list[str]:
        codes = np.flatnonzero((has > 0) & (lacks == 0))
        return [field.level(code) for code in codes[np.argsort(-has[codes], kind="stable")]]

    gaps, notes = [], []
    if levels := lacking(other, own):
        place = f"{field.name!r} is {listed(levels, 4)} in the data, and never in the reference"
        gaps.append(Gap(field.name, place, np.flatnonzero(own[data] == 0)))
    if levels := lacking(own, other):
        notes.append(
            f"In column {field.name!r}, the reference has {listed(levels, 4)} and the data does "
            "not, so those rows are weighted down."
        )
    return gaps, notes


def _number_gaps(field: Field, reference: Array, data: Array, chance: float) -> list[Gap]:
    name, gaps = field.name, []
    # The chance that k given rows are all the data's is this to the power k.
    fewest = np.log(chance / 3) / np.log(len(data) / (len(data) + len(reference)))
    if np.isnan(reference.sum()):
        reference = reference[~np.isnan(reference)]
    elif np.isnan(data.sum()) and len(rows := np.flatnonzero(np.isnan(data))) >= min(fewest, 5):
        gaps.append(Gap(name, f"{name!r} is missing in the data, and never in the reference", rows))
    if not len(reference):
        rows = np.flatnonzero(~np.isnan(data))
        return (
            [Gap(name, f"{name!r} is always missing in the reference", rows)] if len(rows) else []
        )
    low, high = reference.min(), reference.max()
    ends = np.fmin.reduce(data), np.fmax.reduce(data)
    for sign, end, word, beyond in ((-1, low, "below", np.less), (1, high, "above", np.greater)):
        if (
            not beyond(ends[sign > 0], end)
            or len(rows := np.flatnonzero(beyond(data, end))) < fewest
        ):
            continue
        count = min(EDGE_ROWS, len(reference))
        inner = np.partition(sign * reference, -count)[-count]
        near = int(np.count_nonzero(sign * data >= inner)) - len(rows)
        per_row = max(near, 1) / np.count_nonzero(sign * reference >= inner)
        place = (
            f"{name!r} is {word} {field.show(end)} in the data ({field.show(ends[0])} to "
            f"{field.show(ends[1])}), and never in the reference ({field.show(low)} to "
            f"{field.show(high)})"
        )
        gaps.append(Gap(name, place, rows, bool(len(rows) > ABRUPT * per_row)))
    return gaps
