"""How a host program limits what runs at once."""

from contextlib import AbstractAsyncContextManager
from typing import Literal, Protocol


class Admission(Protocol):
    def acquire(self, kind: Literal["session", "process"], *, delegated: bool) -> AbstractAsyncContextManager[object]:
        """Entered before a session or process starts, and left once it has ended. It may wait, or raise to refuse.

        `delegated` marks the work of a subagent, whose parent may hold a place while it waits for the result.
        If what a process's block yields has `bind_process`, that is awaited with the id of the new process group.
        """
