"""Paces the garbage collector, which would otherwise scan a wide run's live objects after every few steps."""

import contextlib
import gc
from collections.abc import Iterator

_DEFAULTS = (700, 2000)
"""The first threshold in Python 3.11 and 3.13."""
LEAST = 50_000
MOST = 400_000
"""The bounds of the threshold."""


@contextlib.contextmanager
def fewer_collections(first_threshold: int = LEAST) -> Iterator[None]:
    """Collect less often while the block lasts, unless the program has set a threshold of its own.

    The threshold doubles while collections find little, and falls back when one finds much.
    """
    before = ours = gc.get_threshold()[0]

    def move(threshold: int) -> None:
        nonlocal ours
        if before in _DEFAULTS and gc.get_threshold()[0] == ours:
            ours = threshold
            gc.set_threshold(threshold)

    def pace(phase: str, info: dict[str, int]) -> None:
        if phase == "stop":
            found_little = info["collected"] < ours // 10
            move(min(2 * ours, MOST) if found_little else LEAST)

    move(first_threshold)
    gc.callbacks.append(pace)
    try:
        yield
    finally:
        gc.callbacks.remove(pace)
        move(before)
