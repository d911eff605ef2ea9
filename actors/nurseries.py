"""Errors that leave a nursery."""

import contextlib
from collections.abc import Iterator

from atomic.actors.core import lone


@contextlib.contextmanager
def unwrapped() -> Iterator[None]:
    """An error that is alone in its exception group leaves the block bare, so that `except` can catch it."""
    try:
        yield
    except BaseExceptionGroup as group:
        raise lone(group) from None
