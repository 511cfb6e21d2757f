"""Selection by position and letter, as a table and as a chart."""

from typing import Any

import numpy as np
import pandas as pd

from retilt.arrays import shares
from retilt.explain.curves import records
from retilt.weighting import Weighting

FEWEST_ROWS = 30  # before selection, for a cell to be drawn
MOST_DRAWN = 60  # positions from each end


def factor_table(weighting: Weighting) -> pd.DataFrame:
    """`after` is the model's share: that of the weighted reference.

    Shares are among the sequences that reach the position, or selection on length would swamp them.
    """
    assert weighting.tilt is not None and weighting.tilt.spelling is not None
    spelling, reference = weighting.tilt.spelling, weighting.study.reference
    size, parts = len(spelling.alphabet) + 1, {}
    masses = {"before": shares(reference.weights), "after": shares(weighting.weights)}
    for name, position in spelling.places.items():
        codes = reference.values[name]
        sums = {key: np.bincount(codes, mass, size)[1:] for key, mass in masses.items()}
        sums = {key: mass / (mass.sum() or 1) for key, mass in sums.items()}
        sums["rows"] = np.bincount(codes, minlength=size)[1:]
        parts[position] = pd.DataFrame(sums, list(spelling.alphabet))
    table = pd.concat(parts, names=["position", "letter"]).query("rows > 0")
    with np.errstate(divide="ignore", invalid="ignore"):
        return table.assign(log_q=np.log(table.after / table.before))


def factor_chart(table: pd.DataFrame) -> Any:
    import altair

    frame = table.reset_index()
    frame = frame[(frame.rows >= FEWEST_ROWS) & (frame.position.abs() <= MOST_DRAWN)]
    top = float(np.clip(np.nan_to_num(frame.log_q.abs().quantile(0.995)), 0.3, 3))
    scale = {"scheme": "redblue", "reverse": True, "domain": [-top, top], "clamp": True}
    letters = {"domain": sorted(frame.letter.unique())}
    ends = {"from the start": frame[frame.position > 0], "from the end": frame[frame.position < 0]}
    panels = [
        {
            "data": records(own),
            "mark": {"type": "rect", "tooltip": True},
            "width": {"step": 16},
            "height": {"step": 14},
            "encoding": {
                "x": {
                    "field": "position",
                    "type": "ordinal",
                    "title": f"position, {end}",
                    "axis": {"labelAngle": 0, "labelOverlap": True, "labelSeparation": 3},
                },
                "y": {"field": "letter", "type": "nominal", "title": None, "scale": letters},
                "color": {
                    "field": "log_q",
                    "type": "quantitative",
                    "title": "log Q",
                    "scale": scale,
                },
            },
        }
        for end, own in ends.items()
        if len(own)
    ]
    return altair.HConcatChart.from_dict({"hconcat": panels})
