"""Hand-written selectors. A new one is a file here and a line in `methods.BASELINES`."""
