"""What the command line hands to the app."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

import attrs

from atomic.control.runtime import Runtime


@attrs.frozen(kw_only=True)
class Options:
    """What to show, and the command line's own functions, so that the app reads and prints as it does."""

    open_runtime: Callable[..., AbstractAsyncContextManager[Runtime]]
    """Opens a runtime in this process, or connects to a remote one."""
    render: Callable[[Any], str]
    """Returns an operation's reply as text."""
    detach: Callable[[Runtime, str], Awaitable[object]]
    """Hands a run that no process has to one that outlives the terminal."""
    session: Mapping[str, Any] = attrs.Factory(dict)
    """The options of the main chat's session."""
    prompt: str | None = None
    """A first message for the main chat."""
    pick_session: bool = False
    """Whether to start with the list of stored sessions."""
    run_id: str | None = None
    """Show only this run's graph, and no main chat."""
    stage_id: str | None = None
    """Open this stage's chat over the graph."""
