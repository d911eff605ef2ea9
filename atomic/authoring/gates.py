"""`ctx.ui`: durable questions for a person."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import attrs

from atomic.actors.branch import current_branch
from atomic.actors.gate import Gate
from atomic.actors.parts import RunParts
from atomic.actors.steps import Steps, value_of
from atomic.authoring.awaiting import must_be_awaited
from atomic.authoring.options import PathLike, refuse_unknown, seconds
from atomic.journal.codec import as_json
from atomic.values.checking import check
from atomic.values.errors import InvalidInput
from atomic.values.questions import Question
from atomic.values.records import Json, to_json

if TYPE_CHECKING:
    from atomic.delivery.results import Review
    from atomic.delivery.steps import DeliverySteps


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

    Each question is a step, called a gate. It stays open without a process until someone answers, in the app or with
    `atomic answer`. Replay returns the recorded answer, or leaves the gate open with its first deadline. A fork asks
    again. Cancellation withdraws the question.

    Every method takes these options:
        name: What `atomic answer --prompt` can call the question. The default is the method's name.
        details: Any data to show with it, such as a plan to approve. A review has its diff instead.
        timeout: Seconds after which it raises `StepTimeout`. The default is no limit.
    """

    def __init__(self, parts: RunParts, steps: Steps, delivery: "Callable[[], DeliverySteps]") -> None:
        self._steps = steps
        self._recorder = parts.recorder
        self._lifecycle = parts.lifecycle
        self._calls = parts.calls
        self._widgets = parts.widgets
        self._delivery = delivery

    @must_be_awaited
    async def confirm(self, message: str, **options: Unpack[GateOptions]) -> bool:
        """Ask a question whose answer is yes or no, and return whether it was yes. Silence never approves.

        Args:
            message: The question.
            options: `name`, `details` and `timeout`, as for every question.

        Raises:
            StepTimeout: Nobody answered within `timeout`.
        """
        return await self._ask(Question("confirm", message), options) is True

    @must_be_awaited
    async def input(self, message: str, **options: Unpack[GateOptions]) -> str:
        """Ask for a line of text, and return it.

        Args:
            message: The question.
            options: `name`, `details` and `timeout`, as for every question.

        Raises:
            StepTimeout: Nobody answered within `timeout`.
        """
        return str(await self._ask(Question("input", message), options))

    @must_be_awaited
    async def select(self, message: str, choices: Sequence[str], **options: Unpack[GateOptions]) -> str:
        """Ask for one of several choices, and return it. Any other reply is refused, and the question stays open.

        Args:
            message: The question.
            choices: The possible answers.
            options: `name`, `details` and `timeout`, as for every question.

        Raises:
            StepTimeout: Nobody answered within `timeout`.
            InvalidInput: There are no choices, or one is no string.
        """
        listed = check(choices, tuple[str, ...], "The choices of ctx.ui.select")
        if not listed:
            raise InvalidInput(f"The question {message!r} has no choices.")
        return str(await self._ask(Question("select", message, choices=listed), options))

    @must_be_awaited
    async def editor(self, message: str, initial: str = "", **options: Unpack[GateOptions]) -> str:
        """Ask for a longer text, and return it.

        Args:
            message: The question.
            initial: The text that the person starts from.
            options: `name`, `details` and `timeout`, as for every question.

        Raises:
            StepTimeout: Nobody answered within `timeout`.
        """
        return str(await self._ask(Question("editor", message, initial=initial), options))

    @must_be_awaited
    async def review(
        self, message: str, *, cwd: PathLike | None = None, name: str | None = None, timeout: float | None = None
    ) -> "Review":
        """Show the run's changes to files, and return whether the person `approved` them, or else their `feedback`.

        Yes and no are taken as `confirm` takes them, and any other text is feedback. A yes holds only for the files
        that were shown: if they have changed by the time the run goes on, the question is asked again.

        Args:
            message: The question.
            cwd: A folder of the checkout or worktree whose changes are shown. The default is `ctx.cwd`, or the run's
                worktrees if nothing has changed there.
            name: As for every question.
            timeout: As for every question.

        Raises:
            StepTimeout: Nobody answered within `timeout`.
            AtomicError: The folder is not in a git repository.
        """
        from atomic.delivery.reviewing import review

        name = name or "review"
        check(message, str, "A question")
        limit = None if timeout is None else seconds(timeout, "timeout")
        branch = current_branch("gate", name)

        async def ask(details: str, diff: str) -> Json:
            def make() -> Gate:
                gate = Gate(
                    branch, self._recorder, self._lifecycle, Question("review", message, details=details), limit
                )
                gate.details["diff"] = diff
                return gate

            asked = {"kind": "review", "message": message, "diff": diff}
            node = await self._steps.perform(branch, branch.key("gate", name), asked, make)
            return value_of(node, branch.frame.codec)

        return await review(self._delivery(), ask, name, Path(branch.frame.cwd) / (cwd or ""), or_worktrees=cwd is None)

    @must_be_awaited
    async def custom(self, factory: Callable[..., Any], message: str = "", **options: Unpack[GateOptions]) -> Any:
        """Ask with a widget of your own in the terminal app, and return its answer as JSON data.

        Args:
            factory: Is called with a function `done`, and returns an urwid widget, which answers with `done(value)`.
            message: The question in words. The default is the factory's docstring, or else its name.
            options: `name`, `details` and `timeout`, as for every question.

        Raises:
            StepTimeout: Nobody answered within `timeout`.
        """
        name = getattr(factory, "__qualname__", "widget")
        self._widgets[name] = factory
        return await self._ask(Question("custom", message or inspect.getdoc(factory) or name, initial=name), options)

    async def _ask(self, question: Question, options: GateOptions) -> Any:
        """Take a gate as a step, and return its answer."""
        refuse_unknown(options, GateOptions, f"ctx.ui.{question.kind}")
        name = options.get("name") or question.kind
        timeout = options.get("timeout")
        check(question.message, str, "A question")
        question = attrs.evolve(question, details=as_json(options.get("details")))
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
