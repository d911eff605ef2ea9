"""What hooks and commands are given, and how they are called."""

import inspect
import itertools
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs

from atomic.agent.events import AgentEvent, Notice, StatusLine
from atomic.agent.protocol import BudgetSpent, Incoming
from atomic.agent.resources.extensions import Command, Hook, explain
from atomic.agent.services import Services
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
    resumed: bool
    """Whether the conversation had a history when it was opened."""


@attrs.frozen
class ToolCallEvent:
    tool_name: str
    args: dict[str, Json]
    output: Output | None = None
    """Given to `tool_result` hooks, which may return another."""


@attrs.frozen
class RequestEvent:
    provider: str
    model: str
    """`provider/id`."""


@attrs.frozen
class Block:
    """Returned by a `tool_call` hook: the call does not run, and the model is told why."""

    reason: str


@attrs.frozen
class HookContext:
    name: str
    """The stage's name, `chat`, or for a workflow event `workflows`."""
    cwd: Path
    _show: Callable[[AgentEvent], None]
    _ask: Callable[[str, Question], Awaitable[Json]] | None = None
    _deliver: Callable[[Incoming], None] | None = None
    _key: str = ""
    """Names the occasion, so that a resume neither asks nor sends twice."""
    _count: Iterator[int] = attrs.field(factory=itertools.count, init=False)

    def notify(self, text: str) -> None:
        self._show(Notice(text))

    def status(self, key: str, text: str | None) -> None:
        """Sets a status line. `None` clears it."""
        self._show(StatusLine(key, text))

    def send(self, text: str, *, follow_up: bool = False) -> None:
        """Queues a message for the agent."""
        if self._deliver is None:
            raise ExtensionFailed("This event has no agent to send to.")
        self._deliver(Incoming(self._next_key(), text, "after" if follow_up else "next_turn"))

    async def confirm(self, message: str) -> bool:
        return await self._dialog(Question("confirm", message)) is True

    async def select(self, message: str, choices: Sequence[str]) -> str:
        return str(await self._dialog(Question("select", message, tuple(choices))))

    async def input(self, message: str) -> str:
        return str(await self._dialog(Question("input", message)))

    async def editor(self, message: str, initial: str = "") -> str:
        return str(await self._dialog(Question("editor", message, initial=initial)))

    async def _dialog(self, question: Question) -> Json:
        if self._ask is None:
            raise ExtensionFailed("This event has nobody to ask. In a workflow, use ctx.ui.")
        return question.accept(await self._ask(self._next_key(), question))

    def _next_key(self) -> str:
        return f"hook:{self._key}:{next(self._count)}"


async def call(hook: Hook | Command, event: object, context: HookContext) -> Any:
    try:
        result = hook.fn(event, context)
        return await result if inspect.isawaitable(result) else result
    except (Blocked, BudgetSpent):
        raise
    except (Exception, SystemExit) as error:
        raise ExtensionFailed(f"The extension {hook.source} failed: {explain(error, hook.source)}") from error


async def headers_from(hooks: Sequence[Hook], model: str, context: HookContext) -> dict[str, str]:
    """A hook that fails stops the request, which may be useless or unsafe without its headers."""
    event, headers = RequestEvent(model.partition("/")[0], model), dict[str, str]()
    for hook in reversed(hooks):  # The nearer extension wins.
        try:
            given = check(await call(hook, event, context), dict[str, str] | None, f"The headers from {hook.source}")
        except (ExtensionFailed, InvalidInput) as error:
            raise ModelFailed(error_text(str(error))) from None
        headers |= {name.lower(): value for name, value in (given or {}).items()}
    return headers


async def notify(services: Services, name: str, event: object, context: HookContext) -> None:
    """Calls hooks that only watch, so one that fails is reported and stops nothing."""
    for hook in services.resources.extensions.hooks_on(name):
        try:
            await call(hook, event, context)
        except AtomicError as error:
            services.diagnose(hook.source, str(error))
