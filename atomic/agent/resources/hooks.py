"""What hooks and commands are given, and how they are called."""

import inspect
import itertools
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs
import trio

from atomic.agent.abandoning import run_abandonable
from atomic.agent.events import AgentNotice, Show, StatusLine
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


@attrs.define
class _Access:
    """What a hook may still do through its context. A hook that ignores cancellation must record nothing late."""

    may_ask: bool = True
    may_send: bool = True
    open_dialogs: set[trio.CancelScope] = attrs.Factory(set)

    def end_dialogs(self) -> None:
        """Cancel the open dialogs, even those that the hook has shielded, and allow no more."""
        self.may_ask = False
        for dialog in self.open_dialogs:
            dialog.cancel()


@attrs.frozen
class HookContext:
    """The `ctx` that hooks and commands are given.

    Its dialogs wait for a person. In a run each is a gate, so after a resume the same dialog gives the recorded answer.
    They raise `ExtensionFailed` for an event that has nobody to ask, and once the hook has been cancelled.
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
    _access: _Access = attrs.field(factory=_Access, init=False, eq=False)

    def notify(self, text: str) -> None:
        """Show a notice to people. The model never sees it."""
        self._show(AgentNotice(text))

    def status(self, key: str, text: str | None) -> None:
        """Set the status line with this key. A `text` of `None` clears it."""
        self._show(StatusLine(key, text))

    def send(self, text: str, *, follow_up: bool = False) -> None:
        """Queue a message for the agent's next request, or with `follow_up` for when it would otherwise stop.

        If the hook runs again on a resume, the message is not sent twice. Raises `ExtensionFailed` for an event that
        has no agent, and once the agent has gone on without a cancelled hook.
        """
        if self._deliver is None:
            raise ExtensionFailed("This event has no agent to send to.")
        if not self._access.may_send:
            raise ExtensionFailed("This hook was cancelled, so it can no longer send.")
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
        if self._access.may_ask:
            with trio.CancelScope() as dialog:
                self._access.open_dialogs.add(dialog)
                try:
                    return question.accept(await self._ask(self._next_key(), question))
                finally:
                    self._access.open_dialogs.remove(dialog)
        await trio.lowlevel.checkpoint_if_cancelled()
        raise ExtensionFailed("This hook was cancelled, so it can no longer ask.")

    def _next_key(self) -> str:
        return f"hook:{self._key}:{next(self._count)}"


async def call(hook: Hook | Command, event: object, context: HookContext, nursery: trio.Nursery) -> Any:
    """Call a hook or command, sync or async, and return its result. Its errors become `ExtensionFailed`.

    An async one runs in the runtime's `nursery`, so that the caller can go on without it if it ignores cancellation.
    """
    try:
        result = hook.fn(event, context)
        if inspect.isawaitable(result):
            return await _await_or_abandon(result, context._access, nursery)
        return result
    except (Blocked, BudgetSpent):
        raise
    except (Exception, SystemExit) as error:
        raise ExtensionFailed(f"The extension {hook.source} failed: {explain(error, hook.source)}") from error


async def _await_or_abandon(running: Awaitable[Any], access: _Access, nursery: trio.Nursery) -> Any:
    try:
        # The shield lets `session_shutdown` hooks run while the runtime's nursery is being cancelled.
        return await run_abandonable(lambda: running, nursery, shield=True, on_cancel=access.end_dialogs)
    except BaseException:
        if not access.may_ask:  # The hook was cancelled.
            access.may_send = False
            # An error that the cancellation caused must not be recorded as the hook's verdict.
            await trio.lowlevel.checkpoint_if_cancelled()
        raise


async def headers_from(
    hooks: Sequence[Hook], model: str, context: HookContext, nursery: trio.Nursery
) -> dict[str, str]:
    """Return the headers that `provider_headers` hooks add to a request.

    Raises `ModelFailed` if a hook fails, because the request may be useless or unsafe without its headers.
    """
    provider, _, _ = model.partition("/")
    event = RequestEvent(provider, model)
    headers: dict[str, str] = {}
    for hook in reversed(hooks):  # The nearer extension wins.
        try:
            returned = await call(hook, event, context, nursery)
            given = check(returned, dict[str, str] | None, f"The headers from {hook.source}")
        except (ExtensionFailed, InvalidInput) as error:
            raise ModelFailed(error_text(str(error))) from None
        headers |= {name.lower(): value for name, value in (given or {}).items()}
    return headers
