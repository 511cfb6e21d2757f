"""What makes the samples differ."""

from retilt.explain.explanation import Explanation

__all__ = ["Explanation"]
