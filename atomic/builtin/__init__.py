"""Workflows that ship with Atomic, written on the public API."""
