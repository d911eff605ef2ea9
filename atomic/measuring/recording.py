"""Makes a recording of a stored run: what its models replied, and what people answered."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from atomic.actors.journal_writer import in_thread, read_state
from atomic.actors.prompt import EARLIER_ATTEMPT
from atomic.agent.entries import Delegated, Entry
from atomic.agent.tools import structured
from atomic.control.host import Host
from atomic.delivery.checks import repair_prompt
from atomic.journal.codec import plain
from atomic.journal.state import Node, RunState
from atomic.journal.store import Store
from atomic.measuring.masking import Masks
from atomic.measuring.places import Places
from atomic.measuring.prompts import Exchange, exchanges_in, is_prompt, read_exchanges, stage_of
from atomic.measuring.views import ANY_TEXT, RecordedCall, RecordedPrompt, RecordedReply, RunRecording
from atomic.sandbox.confinement import Sandbox
from atomic.values.errors import WorkflowRunControlError
from atomic.values.messages import AssistantMessage, ToolCall, ToolResult
from atomic.values.records import Json, load


async def record_run(host: Host, selector: str) -> RunRecording:
    """Return the recording of a run. Raises `WorkflowRunControlError` if an agent of it has yet to finish."""
    state = await in_thread(read_state, host.store, await host.resolve(selector))
    if not state.final and state.status not in ("failed", "waiting"):
        raise WorkflowRunControlError(
            f"Run {state.run_id[:8]} has not ended. Record it once it has, or while it waits for an answer.",
            state.run_id,
        )
    for folder in {host.cwd, Path(state.created.cwd)}:
        await in_thread(_remember_secrets_of, host, folder)
    return await in_thread(_Recorder(host.store, state).record)


def _remember_secrets_of(host: Host, folder: Path) -> None:
    """Have the values in a folder's `.env` files masked, since the process that knew them may be gone."""
    Sandbox(host.settings, folder, host.services.hidden).remember_project_secrets()


class _Recorder:
    """Reads one run. Its methods block."""

    def __init__(self, store: Store, state: RunState) -> None:
        self._store = store
        self._state = state
        self._steps = [node for node in state.nodes if not node.superseded]
        self._inputs = plain(state.created.inputs)
        self._masks = Masks(Places(store, state), self._inputs)
        self._notes: dict[str, None] = {}

    def record(self) -> RunRecording:
        answers: dict[str, list[Json]] = defaultdict(list)
        messages: dict[str, list[str]] = defaultdict(list)
        for node in self._steps:
            if node.start.kind != "gate" or node.outcome is None:
                continue
            name = self._masks.to_replay(node.start.name)
            if "question" in node.details:
                answers[name].append(self._masks.to_replay(plain(node.outcome.value)))
            elif "receive" in node.details and not node.outcome.error:
                messages[name].append(self._masks.to_replay(node.outcome.value["message"]))
        prompts = tuple(self._prompts())
        return RunRecording(
            atomic_recording=RunRecording.FORMAT,
            workflow=self._state.created.name,
            inputs=self._masks.inputs(self._inputs),
            prompts=prompts,
            answers=dict(answers),
            messages=dict(messages),
            notes=tuple(self._notes),
        )

    def _prompts(self) -> Iterator[RecordedPrompt]:
        nodes = list(filter(is_prompt, self._steps))
        exchanges = read_exchanges(self._store, self._state, nodes)
        for node in nodes:
            if exchange := exchanges.get(node.index):
                yield self._prompt(node, exchange)
                yield from self._subagents_prompts(node, exchange)

    def _prompt(self, node: Node, exchange: Exchange) -> RecordedPrompt:
        setup = self._state.stage_setups.get(stage_of(node))
        if setup and setup.agent:
            replies = self._answer_of_external_agent(node)
        else:
            replies = self._replies(exchange.entries, answered=node.status == "completed")
        is_cut_off = node.error.code in ("timeout", "cancelled") if node.error else node.status == "cancelled"
        return RecordedPrompt(
            stage="\n".join(self._masks.to_match(node.start.name)),
            prompt=self._masks.to_match(_as_the_workflow_wrote_it(exchange.prompt.text)),
            replies=replies,
            system=self._masks.to_match(setup.system or "") if setup else (ANY_TEXT,),
            error=self._masks.to_replay(node.error.message) if node.error and not is_cut_off else None,
            cut_off=is_cut_off,
        )

    def _subagents_prompts(self, node: Node, exchange: Exchange) -> Iterator[RecordedPrompt]:
        by_task: dict[str, list[Entry]] = defaultdict(list)
        for entry in exchange.entries:
            if isinstance(entry, Delegated):
                by_task[entry.task].append(entry.entry)
        for entries in by_task.values():
            for inner in exchanges_in(entries):
                yield RecordedPrompt(
                    stage="\n".join(self._masks.to_match(f"{node.start.name}/{ANY_TEXT}")),
                    prompt=self._masks.to_match(inner.prompt.text),
                    replies=self._replies(inner.entries, answered=True),
                    system=(ANY_TEXT,),
                )

    def _replies(self, entries: Sequence[Entry], *, answered: bool) -> tuple[RecordedReply, ...]:
        """Return the replies that did work, and the answer.

        An earlier answer is left out. A person's message took the agent past it, and in a test it would end the prompt.
        """
        replies: list[tuple[AssistantMessage, list[ToolResult]]] = []
        for entry in entries:
            if isinstance(entry, AssistantMessage):
                replies.append((entry, []))
            elif isinstance(entry, ToolResult) and replies:
                replies[-1][1].append(entry)
        answer = [replies.pop()[0]] if answered and replies else []
        work = [reply for reply, results in replies if reply.tool_calls and not _ends_the_prompt(reply, results)]
        return tuple(
            RecordedReply(self._masks.to_replay(reply.text), tuple(map(self._call, reply.tool_calls)))
            for reply in (*work, *answer)
        )

    def _call(self, call: ToolCall) -> RecordedCall:
        try:
            arguments = load(call.arguments)
        except ValueError:
            arguments = None
        if not isinstance(arguments, dict):
            arguments = call.arguments
        return RecordedCall(call.name, self._masks.to_replay(arguments))

    def _answer_of_external_agent(self, node: Node) -> tuple[RecordedReply, ...]:
        """Return only the answer, since a test has none of that agent's tools."""
        if any(node.index in event.steps and event.change.files for event in self._state.files.changes):
            note = f"An external agent changed files in stage {node.start.name!r}. A test gets only its answer."
            self._notes[self._masks.to_replay(note)] = None
        if node.outcome is None or node.outcome.error:
            return ()
        text, value = (self._masks.to_replay(node.outcome.value[part]) for part in ("text", "value"))
        if value is None:
            return (RecordedReply(text),)
        arguments = value if isinstance(value, dict) else {"value": value}
        return (RecordedReply(calls=(RecordedCall(structured.NAME, arguments),)),)


def _ends_the_prompt(reply: AssistantMessage, results: Sequence[ToolResult]) -> bool:
    was_cut_short = reply.stop in ("length", "refusal")  # Its calls were never run.
    return was_cut_short or any(result.name == structured.NAME and not result.is_error for result in results)


def _as_the_workflow_wrote_it(prompt: str) -> str:
    """Return a prompt without Atomic's own words. Those for a failed check quote its output, which has timings."""
    prompt = prompt.removesuffix(EARLIER_ATTEMPT)
    return repair_prompt(ANY_TEXT) if prompt.endswith(repair_prompt("")) else prompt
