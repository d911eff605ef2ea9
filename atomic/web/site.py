"""What every route of the web server may use."""

from collections.abc import Awaitable, Callable
from typing import TypeAlias

import attrs

from atomic.control.runtime import Runtime

TakeUp: TypeAlias = Callable[[Runtime, str], Awaitable[object]]
"""Resumes a run that no process has, here or in a new process."""


@attrs.frozen
class Site:
    """A runtime whose pages and webhooks are being served."""

    runtime: Runtime
    url: str
    """Where the server listens, without a final slash."""
    public_url: str | None
    """Where people reach it, if the settings say so."""
    token: str = attrs.field(repr=False)
    """The server's full token, which is the websocket's too."""
    take_up: TakeUp = Runtime.resume
    tickets: set[str] = attrs.field(factory=set, repr=False)
    """Secrets that each sign one browser in, and have not been used."""
