"""How well probabilities are calibrated: each loss split in two, and the reliability plot."""

from typing import Any

import numpy as np
import pandas as pd

from retilt import losses
from retilt.energies.rows import Rows
from retilt.explain.curves import INK, records
from retilt.recalibration.candidates import Candidates
from retilt.recalibration.reading import Observed, Predictions
from retilt.recalibration.scaling import SCALINGS, fit_scaling
from retilt.runtime import running

MOST_BINS = 15
COLOURS = ["#d98324", INK]


def decompose(probabilities: Any, *, to: Any, classes: Any = None, weights: Any = None) -> Any:
    """A line for each loss: its mean, `total` = `calibration` + `refinement`.

    Refinement is what is left after the best scaling on these rows; calibration is the rest.
    """
    with running():
        return split_losses(Observed.read(probabilities, to, classes, weights))


def reliability(probabilities: Any, *, to: Any, classes: Any = None, weights: Any = None) -> Any:
    """An Altair chart of how often an outcome happened, against its predicted probability."""
    return reliability_chart({"model": Observed.read(probabilities, to, classes, weights)})


def split_losses(observed: Observed) -> pd.DataFrame:
    floor = Predictions(observed.chances, observed.predictions.source).floor
    rows, lines = Candidates.of(observed.chances, floor), {}
    for loss in (losses.LOG, losses.SQUARED):
        scaling = fit_scaling(observed, floor, SCALINGS["auto"], loss)
        scaled = rows.chances(scaling.score(Rows(rows.values({}), None)))
        total, best = (
            loss.score(observed.labels, chances, observed.weights)
            for chances in (observed.chances, scaled)
        )
        lines[loss.name] = (total, max(0.0, total - best), min(total, best))
    table = pd.DataFrame(lines, index=["total", "calibration", "refinement"]).T
    return table.rename_axis("loss")


def reliability_table(observed: Observed) -> pd.DataFrame:
    """Bins of the later class's probability; with more than two classes, of the likeliest one's."""
    own = observed.take(np.flatnonzero(observed.weights))
    if len(own.classes) == 2:
        said, happened = own.chances[:, 1], own.labels == 1
    else:
        said, happened = own.chances.max(axis=1), own.labels == own.chances.argmax(axis=1)
    # Halfway between equal counts and equal widths, so that neither the bulk nor a tail is lost.
    place = (pd.Series(said).rank(pct=True).to_numpy() + said / (said.max() or 1.0)) / 2
    count = int(np.clip(len(said) ** (1 / 3), 2, MOST_BINS))
    bins = np.unique(np.minimum(place * count, count - 1).astype(int), return_inverse=True)[1]
    mass, predicted, seen, squares = (
        np.bincount(bins, own.weights * line) for line in (1, said, happened, own.weights)
    )
    rate, spread = seen / mass, 1.96**2 * squares / mass**2
    middle = (rate + spread / 2) / (1 + spread)  # Wilson's interval
    half = np.sqrt(spread * (rate * (1 - rate)).clip(0) + spread**2 / 4) / (1 + spread)
    lines = {"predicted": predicted / mass, "observed": rate, "share": mass / mass.sum()}
    return pd.DataFrame(lines | {"low": middle - half, "high": middle + half})


def reliability_chart(models: dict[str, Observed]) -> Any:
    import altair

    frame = pd.concat(reliability_table(own).assign(model=name) for name, own in models.items())
    classes = next(iter(models.values())).classes
    outcome = f"class {classes[1]}" if len(classes) == 2 else "the likeliest class"
    top = float(min(1.0, 1.05 * frame[["predicted", "high"]].max(axis=None)))

    def axis(field: str, title: str) -> dict[str, Any]:
        scale = {"domain": [0, top]}
        return {"field": field, "type": "quantitative", "title": title, "scale": scale}

    x = axis("predicted", f"predicted probability of {outcome}")
    y = axis("observed", "observed share, with its 95% interval")
    scale = {"domain": list(models), "range": COLOURS[: len(models)]}
    shared = {"x": x, "color": {"field": "model", "type": "nominal", "title": None, "scale": scale}}
    size = {"field": "share", "type": "quantitative", "title": "share of rows"}
    size |= {"scale": {"range": [15, 250]}, "legend": {"format": "~%", "tickCount": 3}}  # type: ignore[dict-item]
    diagonal = {
        "data": records(pd.DataFrame({"predicted": [0, top], "observed": [0, top]})),
        "mark": {"type": "line", "color": "#999", "strokeDash": [4, 4], "strokeWidth": 1},
        "encoding": {"x": x, "y": y},
    }
    span = {"y": y | {"field": "low"}, "y2": {"field": "high"}}
    layers = [
        diagonal,
        {"mark": {"type": "rule", "clip": True}, "encoding": shared | span},
        {"mark": {"type": "line", "strokeWidth": 1.5}, "encoding": shared | {"y": y}},
        {"mark": {"type": "circle", "opacity": 1}, "encoding": shared | {"y": y, "size": size}},
    ]
    spec = {"width": 320, "height": 320, "data": records(frame), "layer": layers}
    return altair.LayerChart.from_dict(spec)
