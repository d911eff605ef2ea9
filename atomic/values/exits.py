"""Tells a tool that ends with something other than an `Exception` from a program that is shutting down."""

import contextlib
import threading
from collections.abc import Iterator

import trio


class Unwinding(BaseException):
    """Atomic raises this to unwind a task. It passes through tools, and is never their failure."""


class _ExitInTool(BaseException):
    """Holds what a tool raised in another thread, so that it is not taken for a signal to this one."""


@contextlib.contextmanager
def carrying_exits() -> Iterator[None]:
    """Wrap a tool's call in a thread or an asyncio task, so that `sys.exit()` and the like end only that call."""
    try:
        yield
    except (SystemExit, KeyboardInterrupt, GeneratorExit) as error:
        if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
            raise  # It may be the user's Ctrl-C, which reaches no other thread.
        raise _ExitInTool from error


def is_failure(error: BaseException) -> bool:
    """Return whether an error that has just left a tool is that tool's own failure, as `sys.exit()` is.

    Anything else must be raised again: a cancellation, a closing coroutine, or the user's Ctrl-C.
    """
    if isinstance(error, BaseExceptionGroup):
        return all(is_failure(member) for member in error.exceptions)
    return not isinstance(error, trio.Cancelled | Unwinding | GeneratorExit | KeyboardInterrupt)


def describe_exit(error: BaseException) -> str:
    """Say what a tool did, in words that follow its name."""
    while isinstance(error, BaseExceptionGroup) and not isinstance(error, Exception):
        error = next(member for member in error.exceptions if not isinstance(member, Exception))
    if isinstance(error, _ExitInTool) and error.__cause__:
        error = error.__cause__
    if isinstance(error, SystemExit):
        return f"called sys.exit({error.code!r})"
    return f"raised {error!r}"
