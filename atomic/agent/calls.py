"""Gives every tool call of the model's latest reply a result."""

import functools
from collections.abc import Awaitable, Callable, Iterable, Mapping

import attrs
import msgspec
import trio

from atomic.agent.desk import Desk
from atomic.agent.entries import CallHeld, CallReleased
from atomic.agent.events import ToolEnd, ToolStart, ToolUpdate
from atomic.agent.protocol import BudgetSpent
from atomic.agent.resources import hooks
from atomic.agent.tools.protocol import Call, Output, Tool, ToolError
from atomic.values.errors import Blocked
from atomic.values.messages import Text, ToolCall, ToolResult
from atomic.values.questions import Question
from atomic.values.records import Json, dump, load
from atomic.values.secrets import hide_keys
from atomic.values.spelling import did_you_mean

RESUMABLE = ("structured_output", "ask_user_question", "subagent")
"""These continue from what was recorded, so running one again repeats nothing."""

UNKNOWN = "This call was interrupted, and its outcome is unknown. Check whether it took effect before you repeat it."
_NOT_STARTED = "This call was not run, because the work was interrupted before it."
_NOT_RUN = {
    "length": "This call was not run: the output limit cut your message short. Send less at a time.",
    "refusal": "This call was not run: the provider refused the message.",
}


def arguments_of(call: ToolCall) -> dict[str, Json]:
    try:
        arguments = load(call.arguments.strip() or "{}")
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ToolError(f"{call.name} was not run, because its arguments are not valid JSON: {error}") from None
    if not isinstance(arguments, dict | None):
        raise ToolError(f"{call.name} was not run, because its arguments must be one JSON object.")
    return arguments or {}


def unfinished(call: ToolCall) -> ToolResult:
    return ToolResult(call.id, call.name, (Text(UNKNOWN),), is_error=True)


async def together(jobs: Iterable[Callable[[], Awaitable[None]]]) -> None:
    """Runs the jobs at once. One that fails lets the others finish, and its error is raised bare."""
    errors: list[BaseException] = []

    async def run(job: Callable[[], Awaitable[None]]) -> None:
        try:
            await job()
        except Exception as error:
            errors.append(error)

    try:
        async with trio.open_nursery() as nursery:
            for job in jobs:
                nursery.start_soon(run, job)
    except BaseExceptionGroup as group:
        errors[:0] = (error for error in group.exceptions if not isinstance(error, trio.Cancelled))
        errors.append(group.exceptions[0])
    except trio.Cancelled as cancelled:
        errors.append(cancelled)
    if errors:
        raise errors[0]


@attrs.frozen
class Calls:
    desk: Desk
    tools: Mapping[str, Tool]

    async def run(self, *, interrupted: bool = False) -> None:
        """After an interruption, only the first batch without results can have begun."""
        reply = self.desk.branch.reply
        refusal = _NOT_RUN.get(reply.stop) if reply else None
        for batch in self._batches():
            refusals = {call.id: refusal for call in batch}
            if interrupted and not refusal:
                refusals = {call.id: UNKNOWN for call in batch if not self._can_repeat(call)}
                interrupted, refusal = False, _NOT_STARTED if refusals else None
            if len(batch) == 1:
                await self._answer(batch[0], refusals.get(batch[0].id))
            else:
                await together(functools.partial(self._answer, call, refusals.get(call.id)) for call in batch)

    def _batches(self) -> list[list[ToolCall]]:
        batches: list[list[ToolCall]] = []
        joinable = False
        for call in self.desk.branch.open_calls:
            concurrent = call.name in self.tools and self.tools[call.name].concurrent
            if not (concurrent and joinable):
                batches.append([])
            batches[-1].append(call)
            joinable = concurrent
        return batches

    def _can_repeat(self, call: ToolCall) -> bool:
        return call.name in RESUMABLE or self.desk.call_key(call.id) in self.desk.branch.held_calls

    async def _answer(self, call: ToolCall, refusal: str | None) -> None:
        try:
            arguments = arguments_of(call)
        except ToolError as error:
            arguments, refusal = {}, refusal or str(error)
        if call.name not in self.tools:
            refusal = refusal or f"There is no tool {call.name!r}.{did_you_mean(call.name, self.tools)}"
        self.desk.host.show(ToolStart(call.id, call.name, arguments))
        output = Output.of(refusal, is_error=True) if refusal else await _caught(self._guarded(call, arguments))
        result = ToolResult(call.id, call.name, output.content_without_keys(), output.is_error, clean(output.details))
        await self.desk.record(result)
        self.desk.host.show(ToolEnd(result))

    async def _guarded(self, call: ToolCall, arguments: dict[str, Json]) -> Output:
        """A hook that fails blocks the call, or withholds its result."""
        desk, extensions = self.desk, self.desk.services.resources.extensions
        if extensions.hooks and (block := await self._blocked(call, arguments)):
            raise ToolError(f"This call was blocked: {block.reason}")

        def progress(text: str) -> None:
            desk.host.show(ToolUpdate(call.id, call.name, hide_keys(text)))

        output = await _caught(self.tools[call.name](Call(call.id, arguments, progress, desk.branch.messages)))
        if after := extensions.hooks_on("tool_result"):
            context = desk.hook_context(f"tool_result:{desk.call_key(call.id)}")
            for hook in after:
                try:
                    changed = await hooks.call(hook, hooks.ToolCallEvent(call.name, arguments, output), context)
                except hooks.ExtensionFailed as error:
                    raise ToolError(f"The call ran, but its result is withheld. {error}") from None
                output = changed if isinstance(changed, Output) else output
        return output

    async def _blocked(self, call: ToolCall, arguments: dict[str, Json]) -> hooks.Block | None:
        """A call that waits on a dialog is noted as held, so that a resume knows that it has not begun."""
        desk, key = self.desk, self.desk.call_key(call.id)

        async def ask(dialog: str, question: Question) -> Json:
            await desk.record(CallHeld(key))
            return await desk.host.ask(dialog, question)

        context = attrs.evolve(desk.hook_context(f"tool_call:{key}"), ask=ask)
        for hook in desk.services.resources.extensions.hooks_on("tool_call"):
            verdict = await hooks.call(hook, hooks.ToolCallEvent(call.name, arguments), context)
            if verdict is not None:
                wrong = f"a hook of {hook.source} returned {verdict!r}, and only None lets a call run."
                return verdict if isinstance(verdict, hooks.Block) else hooks.Block(wrong)
        if key in desk.branch.held_calls:
            await desk.record(CallReleased(key))
        return None


async def _caught(work: Awaitable[Output]) -> Output:
    try:
        return await work
    except (Blocked, BudgetSpent):
        raise
    except (Exception, SystemExit) as error:
        return Output.of_error(error)


def clean(data: Json) -> Json:
    """Data as it will be read back, and without secrets."""
    if data is None:
        return None
    return _masked(load(dump(msgspec.to_builtins(data, str_keys=True, enc_hook=str))))


def _masked(data: Json) -> Json:
    if isinstance(data, dict):
        return {hide_keys(name): _masked(value) for name, value in data.items()}
    if isinstance(data, list):
        return [_masked(item) for item in data]
    return hide_keys(data) if isinstance(data, str) else data
