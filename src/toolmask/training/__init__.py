"""Fitting the ranker. Needs the `train` extra."""
