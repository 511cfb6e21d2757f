"""What E(x) can be: linear in observables, trees, a network, and sums of these."""
