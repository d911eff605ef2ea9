"""Stops a command in good order when it is told to."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterator

import trio


@contextlib.contextmanager
def on_signals(first: Callable[[], None]) -> Iterator[None]:
    """Ctrl+C, SIGTERM and SIGHUP call `first`. A later Ctrl+C exits at once, which is as safe as any crash."""
    token = trio.lowlevel.current_trio_token()
    seen: list[int] = []

    def handle(number: int, _frame: object) -> None:
        if number == signal.SIGINT and seen:
            os._exit(3)
        if number == signal.SIGINT:
            with contextlib.suppress(OSError):
                os.write(2, b"\nStopping. Press Ctrl+C again to exit at once.\n")
        seen.append(number)
        token.run_sync_soon(first)

    numbers = [
        each for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) != signal.SIG_IGN
    ]
    before = [signal.signal(number, handle) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
