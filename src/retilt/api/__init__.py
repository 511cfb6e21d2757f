"""`fit`, `match`, `check` and `apply`: from arguments to a result."""

from retilt.api.applying import apply
from retilt.api.checking import check
from retilt.api.fitting import fit
from retilt.api.matching import match

__all__ = ["apply", "check", "fit", "match"]
