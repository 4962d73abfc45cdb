"""`ndf.select`, which puts a selector in place of the DataLoader in a user's own loop."""
