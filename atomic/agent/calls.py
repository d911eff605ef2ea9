"""Gives every tool call of the model's latest reply a result."""

import functools
from collections.abc import Awaitable, Mapping, Sequence

import attrs
import msgspec

from atomic.agent.agent_hooks import AgentHooks
from atomic.agent.concurrency import together
from atomic.agent.entries import CallHeld, CallReleased
from atomic.agent.events import ToolEnd, ToolStart, ToolUpdate
from atomic.agent.protocol import AgentOwner, BudgetSpent
from atomic.agent.recorder import ConversationRecorder
from atomic.agent.resources import hooks
from atomic.agent.toolbox import RESUMABLE_TOOLS
from atomic.agent.tools.protocol import Call, Output, Tool, ToolError
from atomic.models.arguments import as_meant
from atomic.values.errors import Blocked
from atomic.values.messages import Text, ToolCall, ToolResult
from atomic.values.questions import Question
from atomic.values.records import Json, dump, load
from atomic.values.secrets import hide_keys
from atomic.values.spelling import did_you_mean

UNKNOWN = "This call was interrupted, and its outcome is unknown. Check whether it took effect before you repeat it."
_NOT_STARTED = "This call was not run, because the work was interrupted before it."
_REFUSALS_BY_STOP = {
    "length": "This call was not run: the output limit cut your message short. Send less at a time.",
    "refusal": "This call was not run: the provider refused the message.",
}


class ToolCalls(msgspec.Struct, frozen=True):
    """Runs tool calls between their hooks, and records their results."""

    _tools: Mapping[str, Tool]
    _recorder: ConversationRecorder
    _hooks: AgentHooks
    _owner: AgentOwner

    async def run(self) -> None:
        """Run the calls that have no result yet, in the model's order. Neighbours that are concurrent run together."""
        refusal = self._refusal_of_reply()
        for batch in self._batches():
            await self._answer_all(batch, [refusal] * len(batch))

    async def finish_interrupted(self) -> None:
        """Give results to the calls that an earlier attempt left open, and repeat none that may have taken effect.

        Only the first batch can have begun. If the outcome of any of its calls is unknown, the later ones do not run.
        """
        batches = self._batches()
        if not batches or self._refusal_of_reply():
            await self.run()
            return
        first, *later = batches
        refusals = [None if self._can_repeat(call) else UNKNOWN for call in first]
        await self._answer_all(first, refusals)
        refusal = _NOT_STARTED if UNKNOWN in refusals else None
        for batch in later:
            await self._answer_all(batch, [refusal] * len(batch))

    async def run_unrecorded(self, call: ToolCall) -> ToolResult:
        """Run a call that Atomic makes for the model, between the same hooks as the model's own."""
        return _masked_result(call, await _output_or_error(self._run_between_hooks(call, arguments_of(call))))

    def _refusal_of_reply(self) -> str | None:
        """Return why none of the reply's calls may run, if it is incomplete."""
        reply = self._recorder.branch.reply
        return _REFUSALS_BY_STOP.get(reply.stop) if reply else None

    def _batches(self) -> list[list[ToolCall]]:
        batches: list[list[ToolCall]] = []
        previous_is_concurrent = False
        for call in self._recorder.branch.open_calls:
            is_concurrent = call.name in self._tools and self._tools[call.name].concurrent
            if is_concurrent and previous_is_concurrent:
                batches[-1].append(call)
            else:
                batches.append([call])
            previous_is_concurrent = is_concurrent
        return batches

    def _can_repeat(self, call: ToolCall) -> bool:
        branch = self._recorder.branch
        return call.name in RESUMABLE_TOOLS or branch.call_key(call.id) in branch.held_calls

    async def _answer_all(self, batch: Sequence[ToolCall], refusals: Sequence[str | None]) -> None:
        if len(batch) == 1:
            await self._answer(batch[0], refusals[0])
        else:
            pairs = zip(batch, refusals, strict=True)
            await together(functools.partial(self._answer, call, refusal) for call, refusal in pairs)

    async def _answer(self, call: ToolCall, refusal: str | None) -> None:
        """Record a call's result. With `refusal`, that text is the result, and the tool does not run."""
        try:
            arguments = arguments_of(call)
        except ToolError as error:
            arguments = {}
            refusal = refusal or str(error)
        if call.name in self._tools:  # This comes before the hooks, so that they judge what the tool will get.
            arguments = as_meant(arguments, self._tools[call.name].spec.parameters)
        elif not refusal:
            refusal = f"There is no tool {call.name!r}.{did_you_mean(call.name, self._tools)}"
        self._owner.show(ToolStart(call.id, call.name, arguments))
        if refusal:
            output = Output.of(refusal, is_error=True)
        else:
            output = await _output_or_error(self._run_between_hooks(call, arguments))
        result = _masked_result(call, output)
        await self._recorder.record(result)
        self._owner.show(ToolEnd(result))

    async def _run_between_hooks(self, call: ToolCall, arguments: dict[str, Json]) -> Output:
        """Run a call. A hook that fails blocks the call, or withholds its result."""
        block = await self._ask_hooks(call, arguments)
        if block:
            raise ToolError(f"This call was blocked: {block.reason}")

        async with self._owner.using_tool(call.name, arguments):
            return await self._run_with_result_hooks(call, arguments)

    async def _run_with_result_hooks(self, call: ToolCall, arguments: dict[str, Json]) -> Output:
        def show_progress(text: str) -> None:
            self._owner.show(ToolUpdate(call.id, call.name, hide_keys(text)))

        branch = self._recorder.branch
        tool = self._tools[call.name]
        output = await _output_or_error(tool(Call(call.id, arguments, show_progress, branch.messages)))
        result_hooks = self._hooks.on("tool_result")
        if not result_hooks:
            return output
        context = self._hooks.context(f"tool_result:{branch.call_key(call.id)}")
        for hook in result_hooks:
            try:
                changed = await self._hooks.call(hook, hooks.ToolCallEvent(call.name, arguments, output), context)
            except hooks.ExtensionFailed as error:
                raise ToolError(f"The call ran, but its result is withheld. {error}") from None
            if isinstance(changed, Output):
                output = changed
        return output

    async def _ask_hooks(self, call: ToolCall, arguments: dict[str, Json]) -> hooks.Block | None:
        """Return the first `tool_call` hook's objection, if any.

        A call that waits on a dialog is recorded as held, so that a resume knows that it has not begun.
        """
        key = self._recorder.branch.call_key(call.id)
        call_hooks = self._hooks.on("tool_call")
        if call_hooks:
            hold_and_ask = functools.partial(self._hold_and_ask, key)
            context = attrs.evolve(self._hooks.context(f"tool_call:{key}"), ask=hold_and_ask)
            for hook in call_hooks:
                verdict = await self._hooks.call(hook, hooks.ToolCallEvent(call.name, arguments), context)
                if isinstance(verdict, hooks.Block):
                    return verdict
                if verdict is not None:
                    return hooks.Block(f"a hook of {hook.source} returned {verdict!r}, and only None lets a call run.")
        if key in self._recorder.branch.held_calls:
            await self._recorder.record(CallReleased(key))
        return None

    async def _hold_and_ask(self, key: str, dialog: str, question: Question) -> Json:
        await self._recorder.record(CallHeld(key))
        return await self._owner.ask(dialog, question)


def _masked_result(call: ToolCall, output: Output) -> ToolResult:
    try:
        details = masked_json(output.details)
    except (TypeError, ValueError, RecursionError) as error:
        return _masked_result(call, Output.of(f"The call ran, but its details are not JSON: {error}", is_error=True))
    return ToolResult(call.id, call.name, output.content_without_keys(), output.is_error, details)


async def _output_or_error(work: Awaitable[Output]) -> Output:
    try:
        return await work
    except (Blocked, BudgetSpent):
        raise
    except (Exception, SystemExit) as error:
        return Output.of_error(error)


def arguments_of(call: ToolCall) -> dict[str, Json]:
    """Return a call's arguments. Raises `ToolError` unless they are one JSON object, or absent."""
    try:
        arguments = load(call.arguments.strip() or "{}")
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ToolError(f"{call.name} was not run, because its arguments are not valid JSON: {error}") from None
    if arguments is not None and not isinstance(arguments, dict):
        raise ToolError(f"{call.name} was not run, because its arguments must be one JSON object.")
    return arguments or {}


def unknown_outcome(call: ToolCall) -> ToolResult:
    """Return the result that stands for a call which was interrupted."""
    return ToolResult(call.id, call.name, (Text(UNKNOWN),), is_error=True)


def masked_json(data: Json) -> Json:
    """Return data as it will be read back from storage, with its secrets masked."""
    if data is None:
        return None
    return _mask(load(dump(msgspec.to_builtins(data, str_keys=True, enc_hook=str))))


def _mask(data: Json) -> Json:
    if isinstance(data, dict):
        return {hide_keys(name): _mask(value) for name, value in data.items()}
    if isinstance(data, list):
        return [_mask(item) for item in data]
    if isinstance(data, str):
        return hide_keys(data)
    return data
