"""Sources to tensors, splits, and batched augmentation."""
