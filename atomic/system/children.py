"""Notices the subprocesses that a tool's own code starts, so that they can be ended if Atomic is killed.

Python reports each `subprocess.Popen` to audit hooks, in the thread that makes it. The child is started exactly as its
author asked, in Atomic's own process group, so it is known by its id and not by a group.
"""

import contextlib
import functools
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any

import trio

_LONGEST_POLL_SECONDS = 0.05


class _ThreadState(threading.local):
    tracker: "ChildTracker | None" = None


_this_thread = _ThreadState()


def _on_audit_event(event: str, _arguments: tuple[Any, ...]) -> None:
    if event == "subprocess.Popen" and _this_thread.tracker:
        # The event's arguments leave out the object, which is the only place where the child's id will appear.
        child = sys._getframe(1).f_locals.get("self")
        if isinstance(child, subprocess.Popen):
            _this_thread.tracker.notice(child)


@functools.cache
def _install_audit_hook() -> None:
    sys.addaudithook(_on_audit_event)


class ChildTracker:
    """A context manager for one call in a thread. Make it on the event loop, and enter it in the thread.

    `register` is given the id of each child. The function that it returns is called once the child has been waited
    for, or the block has ended: a child that the call leaves running on purpose is its author's.
    """

    def __init__(self, nursery: trio.Nursery, register: Callable[[int], Callable[[], None]]) -> None:
        _install_audit_hook()
        self._nursery = nursery
        self._register = register
        self._token = trio.lowlevel.current_trio_token()
        self._block_ended: trio.Event | None = None
        """Is made for the first child, since most calls start none."""

    def __enter__(self) -> None:
        _this_thread.tracker = self

    def __exit__(self, *_error: object) -> None:
        _this_thread.tracker = None
        if self._block_ended is not None:
            self._call_on_loop(self._block_ended.set)

    def notice(self, child: "subprocess.Popen[Any]") -> None:
        """Begin to follow a child that the calling thread is about to start."""
        if self._block_ended is None:
            self._block_ended = trio.Event()
        self._call_on_loop(functools.partial(self._start_following, child, self._block_ended))

    def _call_on_loop(self, callback: Callable[[], None]) -> None:
        with contextlib.suppress(trio.RunFinishedError):  # An abandoned thread may outlast the event loop.
            self._token.run_sync_soon(callback)

    def _start_following(self, child: "subprocess.Popen[Any]", block_ended: trio.Event) -> None:
        if not self._nursery.cancel_scope.cancel_called:
            self._nursery.start_soon(self._follow, child, block_ended)

    async def _follow(self, child: "subprocess.Popen[Any]", block_ended: trio.Event) -> None:
        """Keep a child registered while it runs. If the runtime closes first it stays so, and is then ended."""
        await trio.lowlevel.checkpoint()
        unregister = None
        pause = 0.001
        while child.returncode is None and not block_ended.is_set():
            if child.pid and not unregister:
                with contextlib.suppress(Exception):  # The tool must not fail, nor the runtime, for want of a watcher.
                    unregister = self._register(child.pid)
            with trio.move_on_after(pause):
                await block_ended.wait()
            pause = min(2 * pause, _LONGEST_POLL_SECONDS)
        if unregister:
            unregister()
