"""Judging the training labels: screening before a run, and suspects after it."""
