"""Samples that do not fit in memory: train on a subsample, then pass over all rows."""
