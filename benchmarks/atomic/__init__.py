"""Atomic, with its default settings."""
