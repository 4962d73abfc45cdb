"""The commands behind every published figure. Run them from the repository's root, on an idle machine."""
