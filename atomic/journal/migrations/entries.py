"""Converts the entries of a version 1 conversation."""


def convert_entry(body: bytes) -> bytes:
    """Convert one entry of a conversation."""
    return body
