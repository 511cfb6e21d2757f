"""Do credible regions hold the truth as often as they claim?"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from retilt.arrays import Array
from retilt.errors import require_number
from retilt.inference.mixture import softmax
from retilt.inference.prior import Prior, log_normal
from retilt.inference.ratio import Ratio

LEVELS = (0.5, 0.8, 0.9, 0.95)
MOST_CHECKED = 2_000
DRAWS = 400
AT_ONCE = 100


def coverage_table(
    ratio: Ratio,
    prior: Prior,
    z: Array,
    x: Array,
    names: Sequence[str],
    levels: Sequence[float],
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Columns: the joint highest-density region, each parameter's central interval, and the se."""
    for level in (levels := np.ravel(levels).tolist()):
        require_number("levels", level, 0, 1)
    blocks = [slice(first, first + AT_ONCE) for first in range(0, len(z), AT_ONCE)]
    needed = np.vstack([_needed(ratio, prior, z[rows], x[rows], rng) for rows in blocks])
    nominal = np.array(levels, float)
    covered = (needed <= nominal[:, None, None]).mean(axis=1)
    return pd.DataFrame(
        np.column_stack([covered, np.sqrt(nominal * (1 - nominal) / len(z))]),
        index=pd.Index(nominal, name="level"),
        columns=["(joint)", *names, "(se)"],
    )


def _needed(ratio: Ratio, prior: Prior, z: Array, x: Array, rng: np.random.Generator) -> Array:
    """The least level whose region holds each truth, from weighted draws of the reference.

    The truth counts as one of the draws, and a random part of its own weight lies before it. Under
    a right posterior the result is then exactly uniform, however few the draws.
    """
    drawn, given = ratio.lineup(z, x, DRAWS, rng)
    log_ratio = ratio.log_ratio(drawn, given)
    tilt = log_ratio + log_normal(drawn) - ratio.log_reference(drawn, given)
    weights = softmax(tilt.reshape(-1, DRAWS).T)[0].T
    depth = -log_ratio - prior.log_density(prior.values(drawn))
    keys = np.column_stack([depth, drawn]).reshape(len(z), DRAWS, -1)
    ranks = np.einsum("nk,nkj->nj", weights, keys < keys[:, :1])
    ranks += weights[:, :1] * rng.random(ranks.shape)
    return np.column_stack([ranks[:, 0], np.abs(2 * ranks[:, 1:] - 1)])
