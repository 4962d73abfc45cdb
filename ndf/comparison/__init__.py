"""Measures whether a selection method beats uniform shuffling on a data set."""
