"""Absurd, on PostgreSQL."""
