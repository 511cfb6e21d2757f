"""One HTML file that opens offline."""

from functools import cache
from typing import Any

import jinja2
import vl_convert

from retilt import __version__
from retilt.diagnostics import Diagnostics
from retilt.explain import Explanation
from retilt.report import charts
from retilt.report.summary import headline, means, number, ranked_balance, summarise
from retilt.runtime import each, running
from retilt.storage import FilePath, replacing

COLUMNS_OPEN = 12  # further columns are folded away, and drawn when opened
BALANCE_LINES = 25
TERMS_DRAWN = 6
TABLE_LINES = 1_000


def write_report(path: FilePath, found: Diagnostics, explanation: Explanation | None) -> None:
    figures = summarise(found)
    ranked = ranked_balance(figures)
    order = {
        name: place for place, name in enumerate(dict.fromkeys(line["column"] for line in ranked))
    }
    with running(found.study.threads):
        columns = sorted(
            _column_charts(found), key=lambda column: order.get(column["name"], len(order))
        )
    terms = []
    if explanation is not None:
        table = explanation.table[explanation.table.share >= 0.005]
        for index, (name, used, share) in enumerate(table.itertuples()):
            spec = explanation.spec(*used) if used and index < TERMS_DRAWN else None
            terms.append({"name": name, "share": share, "spec": spec})
    judged = [line for line in ranked if line["smd_before"] is not None][:BALANCE_LINES]
    page = _template().render(
        figures=figures,
        headline=headline(figures),
        columns=columns,
        columns_open=COLUMNS_OPEN,
        balance=ranked[:TABLE_LINES],
        balance_chart=charts.balance_chart(judged) if judged else None,
        weights_chart=charts.weights_chart(found.weighting.weights),
        terms=terms,
        colours=charts.COLOURS,
        version=__version__,
        library=vl_convert.javascript_bundle(),  # type: ignore[call-arg]
        number=number,
        means=means,
    )
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _column_charts(found: Diagnostics) -> list[dict[str, Any]]:
    study, weighting = found.study, found.weighting
    if study.data is None:
        columns = [
            (f, None, study.reference.values[name], True) for name, f in study.schema.items()
        ]
    else:
        columns = [(c.field, c.data, c.reference, c.used) for c in found.columns]  # type: ignore[misc]

    def draw(column: tuple[Any, ...]) -> dict[str, Any]:
        field, data, reference, used = column
        samples = {} if data is None else {"data": (data, weighting.goal)}
        samples |= {
            "reference": (reference, study.reference.weights),
            "weighted": (reference, weighting.weights),
        }
        return {"name": field.name, "used": used, "spec": charts.column_chart(field, samples)}

    return each(draw, columns, len(study.reference))


@cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("retilt.report", ".")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template("page.html")
