"""Paces the garbage collector, which would otherwise scan a wide run's live objects after every few steps."""

import contextlib
import gc
from collections.abc import Iterator

_DEFAULTS = (700, 2000)
"""The first threshold in Python 3.11 and 3.13."""
LEAST, MOST = 50_000, 400_000


@contextlib.contextmanager
def fewer_collections() -> Iterator[None]:
    """The threshold doubles while collections find little, and falls back when one finds much.

    A program that has set its own threshold keeps it.
    """
    before = ours = gc.get_threshold()[0]

    def move(threshold: int) -> None:
        nonlocal ours
        if before in _DEFAULTS and gc.get_threshold()[0] == ours:
            gc.set_threshold(ours := threshold)

    def pace(phase: str, info: dict[str, int]) -> None:
        if phase == "stop":
            move(min(2 * ours, MOST) if info["collected"] < ours // 10 else LEAST)

    move(LEAST)
    gc.callbacks.append(pace)
    try:
        yield
    finally:
        gc.callbacks.remove(pace)
        move(before)
