"""Correct a classifier's probabilities: P(class | x) = exp(-E(x, class)) P0(class | x) / Z(x)."""

from retilt.recalibration.assessment import decompose, reliability
from retilt.recalibration.fitting import fit
from retilt.recalibration.model import Recalibrator, load
from retilt.recalibration.outcome import Recalibration

__all__ = ["Recalibration", "Recalibrator", "decompose", "fit", "load", "reliability"]
