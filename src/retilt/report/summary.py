"""The main figures of a result, as plain values and as a few lines of text."""

import math
import textwrap
from typing import Any

import pandas as pd

from retilt.diagnostics import Diagnostics
from retilt.diagnostics.findings import row_names
from retilt.tables.columns import MISSING

LINES_SHOWN = 8
WIDTH = 96


def summarise(found: Diagnostics) -> dict[str, Any]:
    weighting, study, tally = found.weighting, found.study, found.weighting.tally
    figures: dict[str, Any] = {
        "call": weighting.call,
        "verdict": found.verdict,
        "reasons": found.reasons,
        "rows": found.rows,
        "data_rows": None if study.data is None else weighting.data_rows or len(study.data),
        "columns": study.on,
        "within": list(study.within),
        "left_out": dict.fromkeys(study.others, "not in on") | study.left_out,
        "ess": found.ess,
        "ess_share": found.ess_share,
        "design_effect": found.design_effect,
        "pareto_k": found.pareto_k,
        "min_weight": tally.low if tally else weighting.weights.min(),
        "max_weight": tally.high if tally else weighting.weights.max(),
        "total": weighting.weights.sum(),
        "uncovered": found.uncovered,
    }
    if weighting.call in ("fit", "check"):  # `match` stays free of classifiers, and so fast
        figures |= {"differs": found.differs, "auc_before": found.auc_before, "kl": found.kl.value}
        figures |= {"kl_se": found.kl.se, "auc_after": None if found.problem else found.auc_after}
    if weighting.call == "apply":
        figures |= {"outside": found.outside, "total_change": found.total_change}
    if weighting.replicates:
        figures["replicates"] = len(weighting.replicates.reference)
        figures["failed_replicates"] = len(weighting.replicates.failed)
    table = found.balance
    if weighting.tilt and (spelling := weighting.tilt.spelling):
        # Positions stand for their sequence, and an empty one only repeats the length.
        parts = [*spelling.places, spelling.length]
        figures["columns"] = [spelling.column, *(name for name in study.on if name not in parts)]
        table = table[~(table.column.isin(parts) & (table.level == MISSING))]
    figures["balance"] = table.assign(name=row_names(table)).to_dict("records")
    return _plain(figures | {"notes": found.notes})


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value


def headline(figures: dict[str, Any]) -> list[tuple[str, str]]:
    """Each main figure's label and value, in words."""
    rows = f"{figures['rows']:,}"
    if figures["data_rows"]:
        rows += f" in the reference, {figures['data_rows']:,} in the data"
    lines = [("Rows", rows), ("Columns", _some(figures["columns"]))]
    if figures["within"]:
        lines.append(("Within", _some(figures["within"])))
    if figures["left_out"]:
        lines.append(
            ("Left out", _some([f"{name} ({why})" for name, why in figures["left_out"].items()]))
        )
    lines.append(
        ("Effective size", f"{figures['ess']:,.0f} ({figures['ess_share']:.0%} of the start)")
    )
    ends = f"{figures['min_weight']:.3g} to {figures['max_weight']:.4g}"
    lines.append(("Weights", f"{ends}, total {figures['total']:,.7g}"))
    if "auc_before" in figures:
        after = "" if figures["auc_after"] is None else f", {figures['auc_after']:.3f} after"
        lines.append(
            ("Classifier AUC", f"{figures['auc_before']:.3f} before{after} (0.5 is no difference)")
        )
        size = f"KL divergence {number(figures['kl'], 3)} ± {number(figures['kl_se'], 2)} nats"
        lines.append(
            ("Samples differ", f"{'yes' if figures['differs'] else 'no sign of it'}; {size}")
        )
    if "outside" in figures:
        lines.append(("Total changes by", f"{figures['total_change']:+.2%}"))
        lines.append(("Outside training", f"{figures['outside']:.2%} of the rows"))
    if "replicates" in figures:
        lines.append(
            ("Replicates", f"{figures['replicates']:,} ({figures['failed_replicates']} failed)")
        )
    return lines


def _some(names: list[str], most: int = 14) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def number(value: float | None, digits: int = 4) -> str:
    if value is None:
        return ""
    return (
        f"{value:,.0f}"
        if 1e4 <= abs(value) < 1e12
        else f"{0.0 if abs(value) < 1e-14 else value:.{digits}g}"
    )


def means(line: dict[str, Any]) -> list[str]:
    """A balance line's target, and its mean before and after."""
    values = [line[key] for key in ("data_mean", "mean_before", "mean_after")]
    return [
        str(pd.Timestamp(round(v), unit="s").date())
        if line["dated"] and v is not None
        else number(v)
        for v in values
    ]


def ranked_balance(figures: dict[str, Any]) -> list[dict[str, Any]]:
    """The lines that differed most come first."""
    return sorted(
        figures["balance"],
        key=lambda line: -max(abs(line["smd_before"] or 0), line["ks_before"] or 0),
    )


def summary_text(figures: dict[str, Any]) -> str:
    lines = [
        f"Verdict: {figures['verdict']}",
        *(_wrapped("  - ", r) for r in figures["reasons"]),
        "",
    ]
    lines += [_wrapped(f"{label:<18}", value) for label, value in headline(figures)]
    ranked, sample = ranked_balance(figures), figures["data_rows"] is not None
    distances = ["ks_before", "ks_after", "ks_noise"] * sample
    heads = ["data" if sample else "target", "before", "after"]
    heads += ["KS before", "KS after", "by chance"] * sample
    if figures["call"] != "apply" and figures["verdict"] != "unusable":
        names = [line["name"][:28] + " *" * (not line["used"]) for line in ranked[:LINES_SHOWN]]
        width = max(map(len, ["Means", *names]))
        lines += ["", "Means".ljust(width) + "".join(head.rjust(11) for head in heads)]
        for name, line in zip(names, ranked):
            cells = means(line) + ["" if line[k] is None else f"{line[k]:.3f}" for k in distances]
            lines.append(name.ljust(width) + "".join(f" {cell:>10}" for cell in cells))
        lines += [f"and {len(ranked) - LINES_SHOWN:,} more"] * (len(ranked) > LINES_SHOWN)
        lines += ["* not weighted on"] * any(name.endswith(" *") for name in names)
    if figures["notes"]:
        lines += ["", *(_wrapped("Note: ", note) for note in figures["notes"])]
    return printable("\n".join(lines))


def printable(text: str) -> str:
    """Users' names and levels must not steer the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else " " for char in text)


def _wrapped(lead: str, text: str) -> str:
    return textwrap.fill(
        text, WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead), break_on_hyphens=False
    )
