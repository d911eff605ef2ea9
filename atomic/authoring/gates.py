"""`ctx.ui`: durable questions for a person."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypedDict, Unpack

import attrs

from atomic.actors.gate import Gate
from atomic.actors.steps import Steps
from atomic.authoring.awaiting import must_be_awaited
from atomic.authoring.options import seconds
from atomic.journal.codec import as_json
from atomic.values.checking import check
from atomic.values.errors import InvalidInput
from atomic.values.questions import Question
from atomic.values.records import to_json


class GateOptions(TypedDict, total=False):
    name: str
    """What `atomic answer --prompt` can call it. The default is its kind."""
    details: object
    """Shown with the question, such as the diff to approve."""
    timeout: float | None
    """Seconds until the gate raises `StepTimeout`. Silence never approves."""


class Gates:
    def __init__(self, steps: Steps) -> None:
        self._steps = steps

    @must_be_awaited
    async def confirm(self, message: str, **options: Unpack[GateOptions]) -> bool:
        return await self._ask(Question("confirm", message), **options) is True

    @must_be_awaited
    async def input(self, message: str, **options: Unpack[GateOptions]) -> str:
        return str(await self._ask(Question("input", message), **options))

    @must_be_awaited
    async def select(self, message: str, choices: Sequence[str], **options: Unpack[GateOptions]) -> str:
        if not (listed := check(choices, tuple[str, ...], "The choices of ctx.ui.select")):
            raise InvalidInput(f"The question {message!r} has no choices.")
        return str(await self._ask(Question("select", message, choices=listed), **options))

    @must_be_awaited
    async def editor(self, message: str, initial: str = "", **options: Unpack[GateOptions]) -> str:
        return str(await self._ask(Question("editor", message, initial=initial), **options))

    @must_be_awaited
    async def custom(self, factory: Callable[..., Any], message: str = "", **options: Unpack[GateOptions]) -> Any:
        """Shows `factory(done)`, an urwid widget, in the terminal app. It answers with `done(value)`, as JSON data."""
        self._steps.widgets[name := getattr(factory, "__qualname__", "widget")] = factory
        return await self._ask(Question("custom", message or inspect.getdoc(factory) or name, initial=name), **options)

    async def _ask(
        self, question: Question, name: str | None = None, details: object = None, timeout: float | None = None
    ) -> Any:
        steps, name = self._steps, name or question.kind
        check(question.message, str, "A question")
        question = attrs.evolve(question, details=as_json(details))
        limit = None if timeout is None else seconds(timeout, "timeout")
        branch = steps.branch("gate", name)
        asked = to_json(question, compact=True)
        node = await steps.perform(
            branch, branch.key("gate", name), asked, lambda: Gate(steps, branch, question, limit)
        )
        return as_json(steps.value_of(node, branch))
