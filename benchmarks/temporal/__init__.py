"""Temporal, with normal activities and its development server on a file."""
