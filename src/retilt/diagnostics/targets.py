"""The balance table where there is no data sample: each column's averages before and after."""

import numpy as np
import pandas as pd

from retilt.arrays import shares
from retilt.diagnostics.balance import FIELDS
from retilt.tables.columns import MISSING
from retilt.weighting import Weighting


def targets_table(weighting: Weighting) -> pd.DataFrame:
    """`data_mean` is the target, where the weights meet it exactly."""
    reference, lines = weighting.study.reference, []
    masses = shares(reference.weights), shares(weighting.weights)
    for name, field in weighting.study.schema.items():
        values = reference.values[name]
        if field.levels is None:
            present = ~np.isnan(values)
            if present.any():
                own = [shares(mass[present]) for mass in masses]
                before, after = (mass @ values[present] for mass in own)
                lines.append((name, "", before, after, own[0] @ (values[present] - before) ** 2))
            codes, labels = np.where(present, 1, 0), [MISSING]
        else:
            codes, labels = values.clip(0), [MISSING, *field.levels]
        mass = [np.bincount(codes, own, len(labels)) for own in masses]
        lines += [(name, level, a, b, a * (1 - a)) for level, a, b in zip(labels, *mass) if a]
    table = pd.DataFrame(
        lines, columns=["column", "level", "mean_before", "mean_after", "variance"]
    )
    if weighting.call == "match" and all(part.exact for part in weighting.balanced):
        spread = np.sqrt(table.variance.where(table.variance > 0))
        table["data_mean"], table["smd_after"] = table.mean_after, 0.0
        table["smd_before"] = (table.mean_before - table.mean_after) / spread
    return table.assign(used=True).reindex(columns=list(FIELDS))
