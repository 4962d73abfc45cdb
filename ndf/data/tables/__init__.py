"""Deciding what the columns are: the label, the inputs and the identifiers."""
