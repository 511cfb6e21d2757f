"""Selection on sequences: the ratio of after to before is the selection factor Q."""

from retilt.selection.repertoires import Selection, classify, divergence, fit

__all__ = ["Selection", "classify", "divergence", "fit"]
