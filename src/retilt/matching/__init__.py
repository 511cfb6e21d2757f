"""Hit averages exactly: targets, the solve, and what to say when it cannot be done."""
