"""Stops a command in good order when it is told to, and by force if that takes too long."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterator

import trio

from atomic.cli.live import print_from_signal_handler

SHUTDOWN_SECONDS = 5.0
"""How long a runtime gets to close, once its command has nothing more to do."""


def stop_signals() -> list[signal.Signals]:
    """Return those of Ctrl+C, SIGTERM and SIGHUP that this process was not told to ignore, as `nohup` tells it."""
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    return [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]


@contextlib.contextmanager
def on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` on Ctrl+C, SIGTERM or SIGHUP. A later Ctrl+C exits at once, which is as safe as any crash."""
    token = trio.lowlevel.current_trio_token()
    is_stopping = False

    def handle(number: int, _frame: object) -> None:
        nonlocal is_stopping
        if number == signal.SIGINT:
            if is_stopping:
                os._exit(3)
            print_from_signal_handler("Stopping. Press Ctrl+C again to exit at once.")
        is_stopping = True
        token.run_sync_soon(stop)

    earlier_handlers = {number: signal.signal(number, handle) for number in stop_signals()}
    try:
        yield
    finally:
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)


def force_exit_after(seconds: float, status: int) -> None:
    """End the process with this status if it is still there after so long, whatever it is doing."""
    signal.signal(signal.SIGALRM, lambda *_: os._exit(status))
    signal.setitimer(signal.ITIMER_REAL, seconds)


def cancel_forced_exit() -> None:
    """Take back `force_exit_after`."""
    signal.setitimer(signal.ITIMER_REAL, 0)
