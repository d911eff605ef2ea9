"""`ctx.ui`: durable questions for a person."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypedDict, Unpack

import attrs

from atomic.actors.branch import current_branch
from atomic.actors.calls import Calls
from atomic.actors.gate import Gate
from atomic.actors.lifecycle import Lifecycle
from atomic.actors.recorder import Recorder
from atomic.actors.steps import Steps, value_of
from atomic.authoring.awaiting import must_be_awaited
from atomic.authoring.options import seconds
from atomic.journal.codec import as_json
from atomic.values.checking import check
from atomic.values.errors import InvalidInput
from atomic.values.questions import Question
from atomic.values.records import to_json


class GateOptions(TypedDict, total=False):
    """The options of every question."""

    name: str
    """What `atomic answer --prompt` can call it. The default is its kind."""
    details: object
    """Shown with the question, such as the diff to approve."""
    timeout: float | None
    """Seconds until the gate raises `StepTimeout`. Silence never approves."""


class Gates:
    """The questions that a workflow can ask a person, as `ctx.ui`.

    Each is a gate: it stays open without a process, and replay returns its recorded answer. Each takes the options
    `name`, `details` and `timeout`, and raises `StepTimeout` if nobody answers in time.
    """

    def __init__(
        self,
        steps: Steps,
        recorder: Recorder,
        lifecycle: Lifecycle,
        calls: Calls,
        widgets: dict[str, Callable[..., object]],
    ) -> None:
        self._steps = steps
        self._recorder = recorder
        self._lifecycle = lifecycle
        self._calls = calls
        self._widgets = widgets

    @must_be_awaited
    async def confirm(self, message: str, **options: Unpack[GateOptions]) -> bool:
        """Ask a question whose answer is yes or no, and return whether it was yes."""
        return await self._ask(Question("confirm", message), **options) is True

    @must_be_awaited
    async def input(self, message: str, **options: Unpack[GateOptions]) -> str:
        """Ask for a line of text, and return it."""
        return str(await self._ask(Question("input", message), **options))

    @must_be_awaited
    async def select(self, message: str, choices: Sequence[str], **options: Unpack[GateOptions]) -> str:
        """Ask for one of the choices, and return it. Raises `InvalidInput` if there are none."""
        listed = check(choices, tuple[str, ...], "The choices of ctx.ui.select")
        if not listed:
            raise InvalidInput(f"The question {message!r} has no choices.")
        return str(await self._ask(Question("select", message, choices=listed), **options))

    @must_be_awaited
    async def editor(self, message: str, initial: str = "", **options: Unpack[GateOptions]) -> str:
        """Ask for a longer text, which begins as `initial`, and return it."""
        return str(await self._ask(Question("editor", message, initial=initial), **options))

    @must_be_awaited
    async def custom(self, factory: Callable[..., Any], message: str = "", **options: Unpack[GateOptions]) -> Any:
        """Show `factory(done)`, an urwid widget, in the terminal app. It answers with `done(value)`, as JSON data."""
        name = getattr(factory, "__qualname__", "widget")
        self._widgets[name] = factory
        return await self._ask(Question("custom", message or inspect.getdoc(factory) or name, initial=name), **options)

    async def _ask(
        self, question: Question, name: str | None = None, details: object = None, timeout: float | None = None
    ) -> Any:
        name = name or question.kind
        check(question.message, str, "A question")
        question = attrs.evolve(question, details=as_json(details))
        limit = None if timeout is None else seconds(timeout, "timeout")
        branch = current_branch("gate", name)
        asked = to_json(question, compact=True)
        node = await self._steps.perform(
            branch,
            branch.key("gate", name),
            asked,
            lambda: Gate(branch, self._recorder, self._lifecycle, question, limit),
        )
        return as_json(value_of(node, branch.frame.codec))
