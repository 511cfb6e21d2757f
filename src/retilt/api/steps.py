"""The steps that the calls share."""

from collections.abc import Sequence
from dataclasses import replace

from retilt.energies.base import Fitted, Sum
from retilt.energies.rows import Grid
from retilt.errors import RetiltError, require_number
from retilt.fitting.replicates import Again, bootstrap
from retilt.observables import Observable
from retilt.result import Result
from retilt.runtime import each
from retilt.streaming.inputs import Inputs
from retilt.streaming.output import Rule, output_of
from retilt.study import Study
from retilt.tables.sequences import SequenceTable
from retilt.tables.table import Table
from retilt.tilt import Link, Seen, Tilt
from retilt.weighting import Weighting

MOST_REPLICATES = 10_000


def as_spelled(observables: Sequence[Observable], table: Table) -> list[Observable]:
    """With each column's name as the table spells it."""
    return [replace(item, columns=tuple(map(table.require, item.columns))) for item in observables]


def columns_of(observables: Sequence[Observable]) -> list[str]:
    return list(dict.fromkeys(name for item in observables for name in item.columns))


def check_options(total: float | str | None, replicates: int, *, has_data: bool) -> None:
    if total == "data" and not has_data:
        raise RetiltError("total='data' needs a sample in to=. Give the total as a number.")
    if total not in (None, "data"):
        require_number("total", total, 1e-300, 1e300)
    if replicates != 0:
        require_number("replicates", replicates, 2, MOST_REPLICATES, whole=True)


def tilt_of(
    study: Study,
    link: Link,
    finish: Fitted,
    fitted: Fitted | None = None,
    grid: Grid | None = None,
    shift: float = 0.0,
) -> Tilt:
    reference = study.reference

    def seen(name: str) -> Seen:
        return Seen.of([s.values[name] for s in study.sides if name in s.values], reference.weights)

    width = None if reference.table.named else len(reference.table.names)
    columns = dict(zip(study.schema, each(seen, study.schema, len(reference))))
    spelling = reference.table.spelling if isinstance(reference.table, SequenceTable) else None
    for name in spelling.places if spelling else ():
        columns[name] = replace(columns[name], missing=True)  # any sequence may end early
    return Tilt(
        study.schema, columns, grid, fitted or Sum(), finish, link, shift,
        array_width=width, spelling=spelling,
    )  # fmt: skip


def replicated(weighting: Weighting, study: Study, count: int, again: Again) -> Weighting:
    assert weighting.tilt is not None
    replicates, parts = bootstrap(study, count, again)
    # Every replicate has the total of the weights themselves.
    lines = (
        replicates.reference * (weighting.weights.sum() / replicates.reference.sum(axis=1))[:, None]
    )
    tilt = replace(weighting.tilt, replicates=parts)
    return replace(weighting, tilt=tilt, replicates=replace(replicates, reference=lines))


def result_of(
    inputs: Inputs, total: float | str | None, weighting: Weighting, rule: Rule | None = None
) -> Result:
    """Scaled to `total`. `rule` weights the rows that the study does not hold."""
    if total is not None:
        data, replicates, tally = weighting.study.data, weighting.replicates, weighting.tally
        wanted = float(data.weights.sum() if data is not None and total == "data" else total)
        factor = wanted / weighting.weights.sum()
        weighting = replace(
            weighting,
            weights=weighting.weights * factor,
            replicates=replicates and replace(replicates, reference=replicates.reference * factor),
            tally=tally and tally.scaled(factor),
        )
        rule = rule and replace(rule, factor=factor)
    return Result(weighting, output_of(inputs, weighting, rule))
