"""The corner plot. It holds bins, never draws."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from retilt.arrays import Array
from retilt.explain.curves import INK
from retilt.report.charts import COLOURS, Spec

MARK = COLOURS["reference"]


def corner_chart(draws: Array, names: Sequence[str], truth: Array | None) -> Any:
    """Each parameter's histogram on the diagonal, and each pair's below it."""
    import altair as alt

    count = len(names)
    size, bins = int(np.clip(640 // count, 70, 240)), 48 if count <= 3 else 32 if count <= 6 else 16
    ends = np.quantile(draws, [0.001, 0.999], axis=0)
    if truth is not None:
        ends = np.array([np.minimum(ends[0], truth), np.maximum(ends[1], truth)])
    margins = 0.04 * np.maximum(ends[1] - ends[0], 1e-9 * np.abs(ends[0]) + 1e-300)
    edges = np.linspace(ends[0] - margins, ends[1] + margins, bins + 1, axis=1)

    # Fields have fixed names: a user's may hold dots or brackets, which Vega would parse.
    def channel(field: str, column: int, labelled: bool) -> Spec:
        axis = {"title": names[column], "tickCount": 4, "labelOverlap": True, "labelFlush": True}
        scale = {"domain": edges[column, [0, -1]].tolist(), "nice": False, "zero": False}
        return {"field": field, "type": "quantitative", "scale": scale, "axis": None} | (
            {"axis": axis | {"grid": False, "format": "~g"}} if labelled else {}
        )

    def panel(row: int, column: int) -> Spec:
        place = {"x": channel("x", column, row == count - 1)}
        share = {"field": "share", "type": "quantitative"}
        if row == column:
            counts = np.histogram(draws[:, row], edges[row])[0]
            cells = {"x": edges[row, :-1], "x2": edges[row, 1:], "share": counts / len(draws)}
            mark: Spec = {"type": "rect", "color": INK}
            encoding: Spec = {"y": share | {"axis": None}, "y2": {"datum": 0}}
            pointer: Spec = {"type": "rule", "color": MARK, "size": 2}
        else:
            counts = np.histogram2d(draws[:, column], draws[:, row], edges[[column, row]])[0]
            i, j = np.nonzero(counts)
            cells = {"x": edges[column, i], "x2": edges[column, i + 1]}
            cells |= {"y": edges[row, j], "y2": edges[row, j + 1]}
            cells["share"] = counts[i, j] / counts.max()
            place["y"] = channel("y", row, column == 0)
            shade = {"type": "sqrt", "domain": [0, 1], "range": ["white", "#0b3d66"]}
            mark = {"type": "rect"}
            encoding = {"y2": {"field": "y2"}, "color": share | {"scale": shade, "legend": None}}
            pointer = {"type": "point", "color": MARK, "filled": True, "opacity": 1, "size": 45}
        encoding |= place | {"x2": {"field": "x2"}}
        layers = [{"data": _data(cells), "mark": mark, "encoding": encoding}]
        if truth is not None:
            point = _data({"x": truth[[column]], "y": truth[[row]]})
            layers.append({"data": point, "mark": pointer, "encoding": place})
        return {"width": size, "height": size, "layer": layers}

    rows = [[panel(row, column) for column in range(row + 1)] for row in range(count)]
    spec = {"vconcat": [{"hconcat": row, "spacing": 12} for row in rows], "spacing": 12}
    return alt.VConcatChart.from_dict(spec, validate=False)


def _data(cells: dict[str, Array]) -> Spec:
    """Not rounded to decimal places: a parameter may be as small as 1e-20."""
    return {"values": pd.DataFrame(cells).to_dict("records")}
