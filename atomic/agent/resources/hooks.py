"""What hooks and commands are given, and how they are called."""

import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs

from atomic.agent.events import Notice, Show, StatusLine
from atomic.agent.protocol import AskPerson, BudgetSpent, Incoming
from atomic.agent.resources.extensions import Command, Hook, explain
from atomic.agent.tools.protocol import Output
from atomic.models.protocol import ModelFailed
from atomic.values.checking import check
from atomic.values.errors import AtomicError, Blocked, InvalidInput
from atomic.values.questions import Question
from atomic.values.records import Json
from atomic.values.secrets import error_text


class ExtensionFailed(AtomicError):
    """An extension's hook or command raised an error."""

    code = "extension_failed"


@attrs.frozen
class SessionEvent:
    """The event of `session_start` and `session_shutdown` hooks."""

    resumed: bool
    """Whether the conversation had a history when it was opened."""


@attrs.frozen
class ToolCallEvent:
    """The event of `tool_call` and `tool_result` hooks."""

    tool_name: str
    args: dict[str, Json]
    output: Output | None = None
    """The result, for `tool_result` hooks, which may return another."""


@attrs.frozen
class RequestEvent:
    """The event of `provider_headers` hooks."""

    provider: str
    model: str
    """`provider/id`."""


@attrs.frozen
class Block:
    """A `tool_call` hook returns this to keep the call from running. The model is told the `reason`."""

    reason: str


@attrs.frozen
class HookContext:
    """The `ctx` that hooks and commands are given.

    Its dialogs wait for a person. In a run each is a gate, so after a resume the same dialog gives the recorded answer.
    They raise `ExtensionFailed` for an event that has nobody to ask.
    """

    name: str
    """The stage's name, `chat`, or for a workflow event `workflows`."""
    cwd: Path
    _show: Show
    _ask: AskPerson | None = None
    _deliver: Callable[[Incoming], None] | None = None
    _key: str = ""
    """Names the occasion, so that a resume neither asks nor sends twice."""
    _count: Iterator[int] = attrs.field(factory=itertools.count, init=False)

    def notify(self, text: str) -> None:
        """Show a notice to people. The model never sees it."""
        self._show(Notice(text))

    def status(self, key: str, text: str | None) -> None:
        """Set the status line with this key. A `text` of `None` clears it."""
        self._show(StatusLine(key, text))

    def send(self, text: str, *, follow_up: bool = False) -> None:
        """Queue a message for the agent's next request, or with `follow_up` for when it would otherwise stop.

        If the hook runs again on a resume, the message is not sent twice. Raises `ExtensionFailed` for an event that
        has no agent.
        """
        if self._deliver is None:
            raise ExtensionFailed("This event has no agent to send to.")
        self._deliver(Incoming(self._next_key(), text, "after" if follow_up else "next_turn"))

    async def confirm(self, message: str) -> bool:
        """Ask a yes-or-no question, and tell whether the answer was yes."""
        return await self._dialog(Question("confirm", message)) is True

    async def select(self, message: str, choices: Sequence[str]) -> str:
        """Ask the person to pick one of `choices`, and return it."""
        return str(await self._dialog(Question("select", message, tuple(choices))))

    async def input(self, message: str) -> str:
        """Ask for a line of text, and return it."""
        return str(await self._dialog(Question("input", message)))

    async def editor(self, message: str, initial: str = "") -> str:
        """Let the person edit the text `initial`, and return the result."""
        return str(await self._dialog(Question("editor", message, initial=initial)))

    async def _dialog(self, question: Question) -> Json:
        if self._ask is None:
            raise ExtensionFailed("This event has nobody to ask. In a workflow, use ctx.ui.")
        return question.accept(await self._ask(self._next_key(), question))

    def _next_key(self) -> str:
        return f"hook:{self._key}:{next(self._count)}"


async def call(hook: Hook | Command, event: object, context: HookContext) -> Any:
    """Call a hook or command, sync or async, and return its result. Its errors become `ExtensionFailed`."""
    try:
        result = hook.fn(event, context)
        if inspect.isawaitable(result):
            return await result
        return result
    except (Blocked, BudgetSpent):
        raise
    except (Exception, SystemExit) as error:
        raise ExtensionFailed(f"The extension {hook.source} failed: {explain(error, hook.source)}") from error


async def headers_from(hooks: Sequence[Hook], model: str, context: HookContext) -> dict[str, str]:
    """Return the headers that `provider_headers` hooks add to a request.

    Raises `ModelFailed` if a hook fails, because the request may be useless or unsafe without its headers.
    """
    provider, _, _ = model.partition("/")
    event = RequestEvent(provider, model)
    headers: dict[str, str] = {}
    for hook in reversed(hooks):  # The nearer extension wins.
        try:
            given = check(await call(hook, event, context), dict[str, str] | None, f"The headers from {hook.source}")
        except (ExtensionFailed, InvalidInput) as error:
            raise ModelFailed(error_text(str(error))) from None
        headers |= {name.lower(): value for name, value in (given or {}).items()}
    return headers
