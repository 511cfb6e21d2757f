"""`retilt losses`."""

from retilt.losses import LOG, NAMES, SQUARED, describe

_PHI = {SQUARED: "p^2", LOG: "p log p"}
_KEY = "y is a one-hot label, q a prediction, p a true distribution."


def describe_losses(name: str) -> str:
    if name:
        entry = describe(name)
        return (
            f"{entry.name} is the {entry.loss.name} loss, phi(p) = {_PHI[entry.loss]}.\n"
            f"  formula:   {entry.formula}\n"
            f"  relation:  {entry.relation}\n"
            f"  also:      {entry.aliases}\n{_KEY}"
        )
    lines = []
    for loss, phi in _PHI.items():
        lines.append(f"The {loss.name} loss, phi(p) = {phi}")
        lines += [f"  {entry.name:<34}{entry.relation}" for entry in NAMES if entry.loss is loss]
        lines.append("")
    return "\n".join([*lines, "For a formula: retilt losses NAME"])
