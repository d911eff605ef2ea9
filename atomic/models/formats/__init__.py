"""The wire formats, and vendors' dialects of them.

Each file holds its own quirks and error patterns, and does no I/O.
"""
