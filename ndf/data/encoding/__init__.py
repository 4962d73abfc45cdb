"""Turning images, texts and tables into tensors. An encoder is fitted once and saved with the run."""
