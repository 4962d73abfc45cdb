"""Selectors choose each batch. Nothing here knows about a particular data set or learner."""
