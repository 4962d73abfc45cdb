"""Selectors and policies. Nothing here knows about a particular data set or learner."""
