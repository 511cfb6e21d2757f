"""A normalised density from one sample: a reference that can be evaluated, times a tilt."""

from retilt.densities.building import density
from retilt.densities.model import Density

__all__ = ["Density", "density"]
