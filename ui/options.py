"""What the command line hands to the app."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

import attrs

from atomic.authoring.definition import Workflow
from atomic.control.runtime import Runtime
from atomic.control.table import Operation


@attrs.frozen(kw_only=True)
class Options:
    open_runtime: Callable[..., AbstractAsyncContextManager[Runtime]]
    parse: Callable[[Operation, Sequence[str]], dict[str, Any]]
    """An operation's arguments, from words as the command line takes them."""
    parse_run: Callable[[Workflow[Any], Sequence[str]], tuple[dict[str, Any], dict[str, object]]]
    """The other arguments of `Runtime.run`, and the inputs, from a workflow and the words from its name on."""
    render: Callable[[Any], str]
    """A reply as text."""
    detach: Callable[[Runtime, str], Awaitable[object]]
    """Hands a run that no process has to one that outlives the terminal."""
    session: Mapping[str, Any] = attrs.Factory(dict)
    """The options of the main chat's session."""
    prompt: str | None = None
    pick_session: bool = False
    run_id: str | None = None
    """Show only this run's graph, and no main chat."""
    stage_id: str | None = None
