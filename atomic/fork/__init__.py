"""Forks: which steps of an old run a new one reuses, and the report of it."""
