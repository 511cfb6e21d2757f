"""Learn the whole difference: from folds to weights."""
