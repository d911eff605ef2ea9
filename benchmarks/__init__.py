"""Atomic beside its peers. `python -m benchmarks --help` runs them, and docs/speed.md has the method."""
