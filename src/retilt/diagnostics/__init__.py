"""Can the weights be trusted?"""

from retilt.diagnostics.judgement import Diagnostics

__all__ = ["Diagnostics"]
