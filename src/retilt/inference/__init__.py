"""Simulation-based inference: the posterior is the prior, tilted by likelihood over evidence."""

from retilt.inference.api import fit, simulate
from retilt.inference.posterior import Posterior, load

__all__ = ["Posterior", "fit", "load", "simulate"]
