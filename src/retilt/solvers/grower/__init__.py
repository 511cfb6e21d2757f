"""One tree grower, on histograms of K channels. It knows no method."""

from retilt.solvers.grower.tree import Grower, Limits, Tree

__all__ = ["Grower", "Limits", "Tree"]
