"""Notices that a tool node is about to write a file or start a process, so that a checkpoint can come first.

Python reports such an act to audit hooks just before it happens. What it does not report, such as a write through a
handle that was already open, counts as the user's unless the tool has also done something that it does report.
"""

import contextvars
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import trio

from atomic.actors.branch import PLACE, CurrentStep

_WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_NOTICING = contextvars.ContextVar("noticing", default=False)
"""What a checkpoint itself does is no act of a tool's."""

sync_tools: dict[CurrentStep, None] = {}
"""The calls of sync functions that are under way in this process."""


class Act(NamedTuple):
    """Something that a tool is about to do."""

    folder: str
    """The folder in which it changes an entry, or in which its process starts. It may be relative."""
    command: str | None = None
    """For a process, which may write anywhere, the words that it is given."""


def _entries(*paths: object) -> list[Act]:
    """Return the acts that change these entries. A number is a file that is already open, and so was noticed then."""
    named = [os.fsdecode(path) for path in paths if isinstance(path, str | bytes | os.PathLike)]
    return [Act(os.path.dirname(path)) for path in named if "__pycache__" not in path]


def _opening(path: object, _mode: object, flags: int) -> list[Act]:
    return _entries(path) if flags & _WRITING_FLAGS else []


def _connecting(database: object) -> list[Act]:
    return [] if database in (":memory:", "") else _entries(database)


def _process(words: object = "", cwd: Any = None) -> list[Act]:
    return [Act(os.fsdecode(cwd or ""), str(words))]


_ACTS: dict[str, Callable[..., list[Act]]] = {
    "open": _opening,
    "os.chmod": lambda path, *_: _entries(path),
    "os.link": lambda _source, target, *_: _entries(target),
    "os.mkdir": lambda path, *_: _entries(path),
    "os.remove": lambda path, *_: _entries(path),
    "os.rename": lambda source, target, *_: _entries(source, target),
    "os.rmdir": lambda path, *_: _entries(path),
    "os.symlink": lambda _source, target, *_: _entries(target),
    "os.truncate": lambda path, *_: _entries(path),
    "os.utime": lambda path, *_: _entries(path),
    "shutil.rmtree": lambda path, *_: _entries(path),
    "sqlite3.connect": _connecting,
    "os.fork": _process,
    "os.forkpty": _process,
    "os.posix_spawn": lambda _program, words, _env: _process(words),
    "os.system": _process,
    "subprocess.Popen": lambda _program, words, cwd, _env: _process(words, cwd),
}
"""For each audit event that matters, the function that is given its arguments and says what is about to happen."""


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _ACTS and not _NOTICING.get():
        for step in _acting_steps():
            if step.before_writing and not step.cancelled:
                token = _NOTICING.set(True)
                try:
                    for act in _ACTS[event](*arguments):
                        step.before_writing(step, act)
                finally:
                    _NOTICING.reset(token)


def _acting_steps() -> list[CurrentStep]:
    """Return the tool nodes for which the calling thread may be working.

    Trio's tasks and threads have the context of their step. A thread that a tool started itself, as in a pool, has
    none, so it counts for each sync tool that is at work.
    """
    place = PLACE.get()
    if type(place) is CurrentStep:
        return [place]
    if sync_tools and place is None and not _belongs_to_trio_or_the_host():
        return list(sync_tools)
    return []


def _belongs_to_trio_or_the_host() -> bool:
    if trio.lowlevel.in_trio_run() or threading.current_thread() is threading.main_thread():
        return True
    try:
        trio.from_thread.check_cancelled()
    except RuntimeError:  # This is how Trio says that it did not start the thread.
        return False
    except trio.Cancelled:
        pass
    return True


@functools.cache
def watch_tools() -> None:
    """From now on, call a tool node's `before_writing` just before each of its acts that may change a file."""
    sys.addaudithook(_on_audit_event)
    os.register_at_fork(after_in_child=_stop_watching)


def _stop_watching() -> None:
    """Leave a tool's forked child alone. It has no event loop, and the checkpoint was taken before the fork."""
    sync_tools.clear()
    PLACE.set(None)  # A runtime that the child opens for itself still has its tools watched.
