"""Finds workflows by name or file, and loads them."""
