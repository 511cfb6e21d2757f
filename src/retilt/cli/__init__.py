"""The `retilt` command. It exits 0, 2 for bad input, or 3 when no weights are usable."""

import gc
import os
import sys
import warnings
from collections.abc import Sequence

from retilt.errors import InfeasibleError, OverlapError, RetiltError, RetiltWarning


def run(arguments: Sequence[str]) -> int:
    from cyclopts import CycloptsError

    from retilt.cli.commands import app

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RetiltWarning)  # the summary's notes repeat them
            command, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=True)
            command(*bound.args, **bound.kwargs)
    except CycloptsError:
        return 2
    except RetiltError as error:
        print(f"retilt: {error}", file=sys.stderr)
        return 3 if isinstance(error, OverlapError | InfeasibleError) else 2
    except KeyboardInterrupt:
        return 130
    return 0


def main() -> None:
    # BLAS is held to one thread anyway, so spare starting its pool.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Collecting while the libraries load, and again at exit, takes a third of a short run.
    gc.set_threshold(20_000, 20, 100)
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        code = run(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:  # as in `retilt ... | head`; the files are written by then
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 0
    gc.freeze()
    sys.exit(code)
