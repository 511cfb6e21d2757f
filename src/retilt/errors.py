"""What retilt raises, and helpers to word it."""

import warnings
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from numbers import Integral, Real


class RetiltError(ValueError):
    """The input cannot be used as it is. The message names the cause and the remedy."""


class OverlapError(RetiltError):
    """The samples overlap too little for any weights to do the job."""


class InfeasibleError(RetiltError):
    """No weights meet the targets.

    `conflict` names a smallest set of targets that cannot hold together. `bounds`, `cap` and
    `tolerance` are the tightest settings that work, where loosening that setting would help.
    """

    def __init__(
        self,
        message: str,
        *,
        conflict: Sequence[str] = (),
        bounds: tuple[float, float] | None = None,
        cap: float | None = None,
        tolerance: float | None = None,
    ) -> None:
        super().__init__(message)
        self.conflict = list(conflict)
        self.bounds = bounds
        self.cap = cap
        self.tolerance = tolerance


class RetiltWarning(UserWarning):
    """The result stands, but something about the input deserves a look."""


def warn(message: str) -> None:
    warnings.warn(message, RetiltWarning, stacklevel=4)


def listed(items: Iterable[object], most: int = 6) -> str:
    """`'a', 'b' and 3 more`."""
    shown = [repr(item) for item in items]
    if len(shown) > most:
        return f"{', '.join(shown[:most])} and {len(shown) - most:,} more"
    return ", ".join(shown)


def suggestion(word: str, known: Iterable[str]) -> str:
    near = get_close_matches(word, list(known), n=3, cutoff=0.6)
    return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""


def require_number(
    name: str, value: object, low: float, high: float = float("inf"), *, whole: bool = False
) -> None:
    kind = Integral if whole else Real
    if isinstance(value, kind) and not isinstance(value, bool) and low <= float(value) <= high:
        return
    span = f"of at least {low:g}" if high == float("inf") else f"from {low:g} to {high:g}"
    raise RetiltError(f"{name}={value!r}: give a {'whole ' * whole}number {span}.")
