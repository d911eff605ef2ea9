"""Atomic for asyncio programs. The runtime has a thread of its own, so a workflow never holds up the program's loop."""

from atomic.aio.runtime import open_runtime, run
from atomic.aio.session import open_session
from atomic.aio.tools import tool

__all__ = ["open_runtime", "open_session", "run", "tool"]
