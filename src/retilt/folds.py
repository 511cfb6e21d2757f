"""Shuffle rows once, so that each fold, batch and subsample is a slice."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from retilt.arrays import Array, generator

FOLDS = 4
SLIVERS = 16  # finer folds, nested in those, for models that can leave one out cheaply
MOST_COPIES = 6


@dataclass(frozen=True)
class Folds:
    """`order` sorts the rows by fold; `ends` bounds the slivers in that order."""

    order: Array
    ends: Array

    @property
    def slivers(self) -> list[slice]:
        return _slices(self.ends)

    @property
    def held(self) -> list[slice]:
        return _slices(self.ends[:: SLIVERS // FOLDS])

    def restore(self, values: Array) -> Array:
        """From fold order back to the rows' own."""
        restored = np.empty_like(values)
        restored[self.order] = values
        return restored


def _slices(ends: Array) -> list[slice]:
    return [slice(start, end) for start, end in pairwise(ends.tolist()) if start < end]


def assign(fingerprints: Array, clusters: Array | None, seed: int) -> Folds:
    """A row's fold comes from its cluster, or else from the fingerprint of its values.

    A few equal rows are copies, and stay together, so that none is scored by a model that saw
    its twin. Many equal rows are a common value, and scatter, so that every fold learns it.
    Neither rule looks at a row's side: pairing equal rows across the sides would put the same
    chance excess in every fold, and make noise look like signal.
    """
    rng = generator(seed, 5)
    keys = _mix(fingerprints ^ rng.integers(2**63, dtype=np.uint64))
    ranked = np.sort(keys)
    common = ranked[MOST_COPIES:][ranked[MOST_COPIES:] == ranked[:-MOST_COPIES]]
    if len(common):
        common = common[np.r_[True, common[1:] != common[:-1]]]
        scatter = common[np.searchsorted(common, keys).clip(max=len(common) - 1)] == keys
        keys[scatter] = rng.integers(2**64, size=scatter.sum(), dtype=np.uint64)
    bits = np.uint64(SLIVERS.bit_length() - 1)
    top = np.uint64(64) - bits
    if clusters is not None:
        turn = rng.permutation(clusters.max() + 1)
        sliver = turn % FOLDS * (SLIVERS // FOLDS) + turn // FOLDS % (SLIVERS // FOLDS)
        keys = sliver.astype(np.uint64)[clusters] << top | keys >> bits
    # The row number rides in the low bits: sorting values is faster than sorting indices.
    low = np.uint64(len(keys).bit_length())
    keys = np.sort(keys >> low << low | np.arange(len(keys), dtype=np.uint64))
    order = (keys - (keys >> low << low)).astype(np.int64)
    return Folds(order, np.searchsorted(keys >> top, np.arange(SLIVERS + 1, dtype=np.uint64)))


def _mix(keys: Array) -> Array:
    """SplitMix64's finaliser: every bit of the input moves every bit of the output."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ keys >> np.uint64(shift)) * np.uint64(factor)
    return keys ^ keys >> np.uint64(31)
