"""From a call's arguments to a study."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from retilt.arrays import Array
from retilt.errors import RetiltError, listed, require_number
from retilt.runtime import each
from retilt.study.sides import Side, Study
from retilt.tables.columns import Category
from retilt.tables.schema import MAX_COLUMNS, Field, Values, agree
from retilt.tables.table import Table, as_names

OUTPUT_COLUMN = "retilt_weight"
FEW_GROUPS = 50  # a `within` column with no more values, such as a year, names groups

_LABEL_NAME = re.compile(r"(^|[\W_])(id|idx|index|key|uuid|row|rownames|timestamp)$|[a-z]I[Dd]$")


def choose_columns(
    tables: Sequence[Table], reserved: Sequence[Any]
) -> tuple[list[str], dict[str, str]]:
    """The shared columns that no other argument names, and why each other one is left out."""
    reference, data = tables
    if not reference.named and not data.named and len(reference.names) != len(data.names):
        raise RetiltError(
            f"The reference has {len(reference.names)} columns and the data {len(data.names)}. "
            "An array's columns go by position, so they must agree."
        )
    given = [name for name in reserved if name is not None and np.ndim(name) == 0]
    named = {reference.find(name) for name in given}
    shared, left_out = [], {}
    for name in reference.names:
        if name in named:
            continue
        if name.startswith(OUTPUT_COLUMN):
            left_out[name] = "weights from an earlier run"
        elif data.find(name) is None:
            left_out[name] = f"only in {reference.role}"
        else:
            shared.append(name)
    partners = {data.find(name) for name in [*reference.names, *given]}
    left_out |= {name: f"only in {data.role}" for name in data.names if name not in partners}
    return shared, left_out


def labels_rows(name: str, tables: Sequence[Table]) -> bool:
    """Is this beyond doubt a row number, an ID or a running timestamp?"""
    return any(_is_label(name, table) for table in tables if len(table) >= 20)


def _is_label(name: str, table: Table) -> bool:
    column = table.column(name)
    if isinstance(column, Category):
        return len(column.levels) >= 0.95 * len(table)
    values, head = column.values, column.values[:2000]
    whole = bool((head == np.round(head)).all())
    if not (whole or column.dated) or len(np.unique(head)) < len(head):
        return False
    ordered = bool((np.diff(values) > 0).all() or (np.diff(values) < 0).all())
    # So many distinct whole numbers in so short a range are no accident.
    dense = np.ptp(values) < len(values) ** 2 / 40 and len(pd.unique(values)) == len(values)
    return ordered or dense or bool(_LABEL_NAME.search(name) or _LABEL_NAME.search(name.lower()))


def may_label_rows(field: Field, sides: Sequence[Side]) -> bool:
    """Could this be a timestamp or an ID? It matters only if the samples differ in it."""
    if field.levels is not None:
        return bool(_LABEL_NAME.search(field.name.lower()))
    for side in sides:
        head = side.values[field.name][:2000]
        steps = np.diff(head)
        varied = len(head) >= 20 and len(np.unique(head)) > 0.9 * len(head)
        named = field.dated or _LABEL_NAME.search(field.name.lower())
        if varied and (named or (steps >= 0).all() or (steps <= 0).all()):
            return True
    return False


def read_study(
    tables: Sequence[Table],
    on: Sequence[Any] | None,
    *,
    also: Sequence[Any] = (),
    within: Any = None,
    categorical: Any = None,
    weights: Sequence[Any] = (None, None),
    clusters: Any = None,
    strata: Any = None,
    reserved: Sequence[Any] = (),
    seed: int = 0,
    threads: int | None = None,
) -> Study:
    """With `on` None, use every shared column. `also` are used in any case."""
    require_number("seed", seed, 0, whole=True)
    reference = tables[0]
    for table in tables:
        _require_rows(table)
    groups = [reference.require(name) for name in as_names(within)]
    forced = {reference.require(name) for name in as_names(categorical)}
    forced |= {name for name in groups if reference.series(name).nunique() <= FEW_GROUPS}
    required = [reference.require(name) for name in (*(on or ()), *also)]
    shared: list[str] = []
    left_out: dict[str, str] = {}
    doubts: list[str] = []
    if len(tables) > 1:
        shared, left_out = choose_columns(tables, [*weights, clusters, strata, *reserved])
    if on is None:
        _require_few(shared)
        labels = [name for name in shared if name not in required and labels_rows(name, tables)]
        for name in labels if len(labels) < len(shared) else ():
            shared.remove(name)
            left_out[name] = "labels rows"
            doubts.append(
                f"Column {name!r} looks like a row number, an ID or a timestamp, so it was left "
                "out. Choose the columns with on= (--on) to confirm that, or to use it."
            )
        required += shared
    # Sorted, so that the order of a table's columns cannot change a result.
    names = sorted({*required, *groups})
    _require_few(names)
    if not set(names) - set(groups):
        held = "; ".join(f"{table.role} has {listed(table.names)}" for table in tables)
        cause = "The samples have no shared column" if on is None else "on= names no column"
        raise RetiltError(f"{cause} to weight on: {held}.")

    def holders(name: str) -> list[Table]:
        return [table for table in tables if name not in groups or table.find(name)]

    def read(name: str) -> tuple[Field, list[Array | None]]:
        field = agree(name, holders(name), forced)
        return field, [field.read(table) if table in holders(name) else None for table in tables]

    columns = each(read, names, len(reference))
    sides = []
    for index in range(len(tables)):
        values = {field.name: own for field, read in columns if (own := read[index]) is not None}
        sides.append(read_side(tables, index, values, weights[index], clusters, strata))
    others = [name for name in shared if name not in names]
    schema = {field.name: field for field, _ in columns}
    left_out = {name: why for name, why in left_out.items() if name not in schema}
    study = Study(
        schema, sides[0], sides[1] if sides[1:] else None, groups, others, left_out, seed, threads
    )
    study.doubts.extend(doubts)
    study.notes.extend(_forgotten_weights(tables, weights, names))
    return study


def read_side(
    tables: Sequence[Table], index: int, values: Values, weights: Any, clusters: Any, strata: Any
) -> Side:
    table = tables[index]
    _require_rows(table)
    start = table.weights(weights, "to_weights" if index else "weights")
    design = _labels(tables, index, clusters, "clusters"), _labels(tables, index, strata, "strata")
    return Side(table, values | table.carried, start, *design)


def coded_columns(study: Study, names: Sequence[str]) -> list[str]:
    """Words for each number that is matched by its mean, but looks like a category's codes."""
    notes = []
    for name in names:
        distinct = np.unique(study.reference.values[name][:2000])
        distinct = distinct[~np.isnan(distinct)]
        few = study.schema[name].levels is None and 3 <= len(distinct) <= 12
        if few and distinct[0] in (0, 1) and (np.diff(distinct) == 1).all():
            notes.append(
                f"Column {name!r} looks like a category coded {distinct[0]:g} to {distinct[-1]:g}, "
                "but was read as a number, so only its mean is matched. To match its shares, pass "
                f"categorical=[{name!r}] (--categorical {name})."
            )
    return notes


def _require_rows(table: Table) -> None:
    if not len(table):
        raise RetiltError(f"There are no rows in {table.role}.")


def _require_few(names: Collection[str]) -> None:
    if len(names) > MAX_COLUMNS:
        raise RetiltError(f"That is {len(names):,} columns; the limit is {MAX_COLUMNS:,}. Use on=.")


def _labels(tables: Sequence[Table], index: int, given: Any, argument: str) -> Category | None:
    """A named column serves every table that has it; an array serves the reference."""
    if given is None:
        return None
    if np.ndim(given) == 0 and any(table.find(given) for table in tables):
        if tables[index].find(given) is None:
            return None
    elif index:
        return None
    table, name = tables[index].aligned(given, argument)
    labels = table.category(name)
    if (blank := labels.values == 0).any():
        first = table.row(int(blank.argmax()))
        raise RetiltError(
            f"{table.where(name)} is missing in {first}; {argument}= needs every row."
        )
    if argument == "clusters" and len(labels.levels) < 2:
        raise RetiltError(f"{table.where(name)} has one cluster; clusters= needs two or more.")
    return labels


def _forgotten_weights(
    tables: Sequence[Table], weights: Sequence[Any], used: Sequence[str]
) -> list[str]:
    notes = []
    for table, given, argument in zip(tables, weights, ("weights", "to_weights")):
        name = table.find("weight") or table.find("weights")
        if given is None and name:
            use = "was matched like any other" if name in used else "was not used"
            notes.append(
                f"{table.where(name)} {use}. If it holds the rows' weights, pass "
                f"{argument}={name!r} (--{argument.replace('_', '-')} {name})."
            )
    return notes
