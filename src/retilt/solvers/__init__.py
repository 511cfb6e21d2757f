"""One Newton solver, one tree grower, one training loop."""
