"""Your own PyTorch network: as an energy, or in your own training loop."""

from importlib.util import find_spec

from retilt.errors import RetiltError


def require_torch() -> None:
    if find_spec("torch") is None:
        raise RetiltError("This needs PyTorch. Install it: pip install 'retilt[torch]'.")
