"""Turning a user's files into tensors, split for training and testing."""

from ndf.data.splits import overlap

__all__ = ["overlap"]
