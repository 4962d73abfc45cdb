"""The commands behind every published figure. Run them from the repository's root, on an idle machine.

Each measurement is one module. Its `main` measures and records results, and its `section` turns the recorded
ones into Markdown. `benchmarks.page` lists the modules.
"""
