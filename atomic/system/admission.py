"""How a host program limits what runs at once."""

from contextlib import AbstractAsyncContextManager
from typing import Literal, Protocol


class Admission(Protocol):
    """A host program's limit on agents and processes. Give one to `open_runtime` as `admission`."""

    def acquire(self, kind: Literal["session", "process"], *, delegated: bool) -> AbstractAsyncContextManager[object]:
        """Return a block that is entered before a session or process starts, and left once that has ended.

        Entering it may wait, or raise to refuse.
        `delegated` marks the work of a subagent, whose parent may hold a place while it waits for the result.
        If what a process's block yields has `bind_process`, that is awaited with the id of the new process group.
        """
