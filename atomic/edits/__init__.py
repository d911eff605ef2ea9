"""Lets runs survive edits to their workflow: stores its source, tries today's code, and falls back on the stored."""
