"""The one training loop, devices, and run folders."""
