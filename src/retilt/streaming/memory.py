"""How much memory a call may use, and how many rows that holds."""

import re
from contextlib import suppress
from pathlib import Path

from retilt.errors import RetiltError

Memory = int | float | str | None

PROGRAM_BYTES = 450e6  # the interpreter, its libraries, and the pieces in flight
LEAST_BYTES = 500e6
ROW_BYTES, NUMBER_BYTES, TEXT_BYTES = 260, 26, 110  # at a fit's peak; text also keeps its cells
FREE_SHARE = 0.5
_SIZE = re.compile(r"\s*(\d+\.?\d*)\s*([kmgt])(i?)b?\s*", re.IGNORECASE)


def allowed_bytes(memory: Memory) -> float:
    if memory is None:
        return max(LEAST_BYTES, FREE_SHARE * _free_bytes())
    size = memory if isinstance(memory, int | float) else float("nan")
    if isinstance(memory, str) and (found := _SIZE.fullmatch(memory)):
        size = float(found[1]) * (1024 if found[3] else 1000) ** (1 + "kmgt".find(found[2].lower()))
    if not LEAST_BYTES <= size < float("inf"):
        raise RetiltError(
            f"memory={memory!r}: give a size such as '2GB', of at least {LEAST_BYTES / 1e6:.0f}MB."
        )
    return size


def _free_bytes() -> float:
    """What the machine has free, or the container's limit if that is less."""
    import psutil

    free = psutil.virtual_memory().available
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            free = min(free, int(Path(limit).read_text()))
    return free


def row_bytes(columns: int, texts: int) -> int:
    return ROW_BYTES + (columns - texts) * NUMBER_BYTES + texts * TEXT_BYTES


def spare_bytes(memory: Memory) -> float:
    """What is left for rows."""
    return allowed_bytes(memory) - PROGRAM_BYTES
