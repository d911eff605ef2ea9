"""Runs users' code so that, if it ignores cancellation, it holds up no pause, timeout or end of a stage."""

from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import msgspec
import trio

Result = TypeVar("Result")

_CLEANUP_SECONDS = 5.0
"""How long a cancelled call gets to end before its caller goes on without it."""


class NurseryCancelled(Exception):
    """A call was cancelled together with its nursery, while its caller was not."""


async def run_abandonable(
    work: Callable[[], Awaitable[Result]],
    nursery: trio.Nursery,
    *,
    shield: bool = False,
    on_cancel: Callable[[], None] | None = None,
) -> Result:
    """Run `work` in a task of `nursery`, and return or raise what it does.

    Cancelling the caller cancels the work, and calls `on_cancel`. Work that still finishes within a few seconds keeps
    its result, and the caller meets the cancellation at its next checkpoint. Otherwise the work is left running.

    Cancelling the nursery makes this raise `NurseryCancelled`. With `shield`, only the caller can cancel the work.
    """
    call: _RunningCall[Result] = _RunningCall(trio.CancelScope(shield=shield))
    nursery.start_soon(call.run, work)
    try:
        await call.ended.wait()
    except BaseException as interruption:
        call.scope.cancel()
        if on_cancel:
            on_cancel()
        with trio.move_on_after(_CLEANUP_SECONDS, shield=True):
            await call.ended.wait()
        if call.outcome is None or not isinstance(interruption, trio.Cancelled):
            raise
    if call.outcome is None:
        raise NurseryCancelled
    if isinstance(call.outcome, BaseException):
        raise call.outcome
    return call.outcome.value


class _Returned(msgspec.Struct, Generic[Result]):
    value: Result


class _RunningCall(msgspec.Struct, Generic[Result]):
    scope: trio.CancelScope
    ended: trio.Event = msgspec.field(default_factory=trio.Event)
    outcome: _Returned[Result] | BaseException | None = None
    """What the work returned or raised. It stays `None` if the work is cancelled."""

    async def run(self, work: Callable[[], Awaitable[Result]]) -> None:
        try:
            with self.scope:
                self.outcome = _Returned(await work())
        except trio.Cancelled:
            raise
        except BaseException as error:  # The caller raises it. From here it would end the whole runtime.
            self.outcome = error
        finally:
            self.ended.set()
