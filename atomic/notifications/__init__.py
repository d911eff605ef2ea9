"""Tells people that a run needs them, or has ended."""
