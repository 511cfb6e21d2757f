"""What a density is measured against: a column's atoms have a mass, and the rest a density."""

from dataclasses import dataclass

import numpy as np

from retilt.arrays import Array

FEW_VALUES = 16
SPIKE_SHARE = 0.005
SPIKE_HEIGHT = 4  # times the count of either neighbour


@dataclass(frozen=True)
class Variable:
    """A row's state is the place of its value in `atoms`; then come "continuous" and "unseen"."""

    name: str
    atoms: Array
    continuous: bool

    @classmethod
    def of(cls, name: str, values: Array) -> "Variable":
        """Atoms are a category's levels, a number's few values or its spikes, and missing."""
        distinct, counts = np.unique(values, return_counts=True)
        if values.dtype.kind != "f" or len(distinct) <= min(FEW_VALUES, len(values) / 3):
            return cls(name, distinct, False)
        missing = np.isnan(distinct)
        beside = np.r_[0, counts * ~missing, 0]
        least = np.maximum(SPIKE_HEIGHT * np.maximum(beside[:-2], beside[2:]), 10)
        atom = missing | ((counts >= least) & (counts >= SPIKE_SHARE * len(values)))
        if (~atom).sum() < 3:
            return cls(name, distinct, False)
        return cls(name, distinct[atom], True)

    @property
    def size(self) -> int:
        """The states that were seen, and so the code of an unseen value."""
        return len(self.atoms) + self.continuous

    def states(self, values: Array) -> Array:
        states = np.full(len(values), len(self.atoms))
        states[np.isnan(values)] = self.size
        if len(self.atoms):
            place = np.searchsorted(self.atoms, values).clip(max=len(self.atoms) - 1)
            found = self.atoms[place]
            return np.where((found == values) | (np.isnan(found) & np.isnan(values)), place, states)
        return states

    def spread(self, values: Array) -> Array:
        """Which rows are in the continuous part."""
        return (self.states(values) == len(self.atoms)) & self.continuous

    def unrounded(self, values: Array, rng: np.random.Generator) -> Array:
        """Spread rounded values over their steps, or the density would be a comb."""
        spread = self.spread(values)
        distinct, place = np.unique(values[spread], return_inverse=True)
        if not 1 < len(distinct) < 0.9 * spread.sum():
            return values
        gaps = np.pad(np.diff(distinct), 2, constant_values=np.inf)
        steps = np.lib.stride_tricks.sliding_window_view(gaps, 4).min(axis=1)
        moved = values.copy()
        moved[spread] += steps[place] * rng.uniform(-0.5, 0.5, len(place))
        return moved
