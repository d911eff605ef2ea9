"""A prompt as a step: it hands the work to its stage's actor, and makes the answer a result."""

import contextlib
import os
import tempfile
from pathlib import Path
from typing import Any

import attrs
import trio

from atomic.actors.branch import Branch
from atomic.actors.core import ActorGone, Ref
from atomic.actors.journal_writer import in_thread
from atomic.actors.stage import Drop, Job, Quote, Stage, StageMessage
from atomic.actors.step import Step
from atomic.actors.steps import Steps
from atomic.actors.worktrees import baseline, open_worktree
from atomic.agent.entries import Note, encode
from atomic.agent.protocol import AgentOptions, Answer, Prompt
from atomic.agent.schemas import typed_value
from atomic.journal.events import StepFinished
from atomic.journal.state import Node
from atomic.values.budget import Budget
from atomic.values.errors import InvalidInput, StepTimeout
from atomic.values.records import Json, dump, load, to_json
from atomic.values.usage import Usage
from atomic.workspace.worktrees import diff_since

HARMLESS = {
    "read",
    "grep",
    "find",
    "ls",
    "web_fetch",
    "web_search",
    "structured_output",
    "ask_user_question",
    "intercom",
}
"""The tools that change no file."""


@attrs.define(eq=False)
class StageLink:
    """The body's end of a stage. The actor starts with the first prompt that is not replayed."""

    steps: Steps
    options: AgentOptions
    budget: Budget | None = None
    worktree: bool = False
    context: int | None = None
    """The finished stage whose conversation this one begins with."""
    index: int | None = None
    """The stage's node. A `ctx.task` has none but its prompt's."""
    prompt: Node | None = None
    """The one at work."""
    _ref: Ref[StageMessage] | None = None

    @property
    def only_reads(self) -> bool:
        given = self.options
        return given.tools is not None and {*given.tools} <= HARMLESS and not (given.custom_tools or given.mcp)

    async def actor(self, index: int) -> Ref[StageMessage]:
        if self._ref is None:
            steps, self.index = self.steps, index
            node = steps.state.nodes[index]
            if self.worktree:
                await self.move_to_worktree(node)
            if not self.options.cwd.is_dir():
                raise InvalidInput(f"Stage {node.start.name!r} is to work in {self.options.cwd}, which is no folder.")
            if self.context is not None:
                await self._copy_conversation(self.context, index)
            self._ref = steps.stages[index] = steps.supervisor.spawn(RecordingStage(self, index))
        return self._ref

    async def move_to_worktree(self, node: Node) -> None:
        name = f"{node.start.name}-{self.steps.state.node_id(node)[-6:]}"
        tree = await open_worktree(self.steps, name, self.options.cwd, temporary=True)
        self.options = attrs.evolve(self.options, cwd=tree.path)

    async def _copy_conversation(self, source: int, index: int) -> None:
        log = self.steps.log
        if not await in_thread(log.store.read, log.lease.run_id, index):
            for entry in await in_thread(log.store.read, log.lease.run_id, source):
                log.append_entry(index, entry)
            self.mark_copied(index)

    def mark_copied(self, index: int) -> None:
        """So that two copies of a conversation never continue one session of an external agent."""
        if self.options.agent:
            self.steps.log.append_entry(index, encode(Note("copied")))

    async def drop(self, *, final: bool) -> None:
        """Returns when the agent and its processes are gone, even if the caller is cancelled."""
        if self._ref and self.index is not None:
            with trio.CancelScope(shield=True), contextlib.suppress(ActorGone), self.steps.unwinding():
                await self._ref.ask(Drop(final))
            if final:
                self._ref = None
                del self.steps.stages[self.index]


def _may_write(entry: bytes) -> bool:
    if b'"toolCall"' not in entry or (message := load(entry))["type"] != "assistant":
        return False
    return any(part["type"] == "toolCall" and part["name"] not in HARMLESS for part in message["content"])


class RecordingStage(Stage):
    """Records the files just before its agent first calls a tool that may change them, so reading costs nothing."""

    def __init__(self, link: StageLink, index: int) -> None:
        super().__init__(link.steps, index, link.options, link.budget)
        self._link = link

    async def record(self, entry: bytes, *, usage: Usage | None = None, model: str | None = None) -> None:
        await super().record(entry, usage=usage, model=model)
        link = self._link
        if link.prompt and link.prompt.index not in link.steps.state.files.of_prompts and _may_write(entry):
            from atomic.actors.snapshots import record_before

            await record_before(link.steps, link.prompt, link.options.cwd)


class PromptStep(Step):
    def __init__(
        self,
        link: StageLink,
        branch: Branch,
        text: str,
        schema: Any,
        output: Path | None,
        timeout: float | None,
        recipe: Json,
    ) -> None:
        super().__init__(link.steps, branch)
        self.link, self.text, self.schema, self.output, self._timeout = link, text, schema, output, timeout
        self.recipe = recipe
        self._quote: Quote | None = None

    async def run(self) -> StepFinished:
        finished = await super().run()
        return finished if finished.error else attrs.evolve(finished, quote=self._quote)

    async def work(self, node: Node) -> Json:
        link, steps = self.link, self.steps
        alone = node.start.kind == "stage"
        stage = await link.actor(node.index if link.index is None else link.index)
        cwd, answer, failure = link.options.cwd, None, None
        try:
            before, link.prompt = await baseline(steps, node, cwd), node
            if link.options.agent and not link.only_reads:  # It tells of a tool call only once that has begun.
                from atomic.actors.snapshots import record_before

                await record_before(steps, node, cwd)
            with steps.deadline(self._timeout) as countdown:
                job = Job(Prompt(steps.state.node_id(node), self.text, self.schema), self, countdown)
                stage.tell(job)
                await job.done.wait()
                if not isinstance(job.outcome, Answer):
                    raise job.outcome or AssertionError
                answer, self._quote = job.outcome, job.quote
        except Exception as error:
            failure = error
        finally:
            if alone or answer is None:
                await link.drop(final=alone)
        if node.index in steps.state.files.of_prompts:
            from atomic.actors.snapshots import record_after

            await record_after(steps, node, cwd)
        if failure:
            raise failure
        if answer is None:
            raise StepTimeout(f"Stage {node.start.name!r} did not finish within {self._timeout:g} seconds.")
        result = {"text": answer.text, "value": answer.value, "model": answer.model, "usage": to_json(node.usage)}
        if self.schema is not None:
            # Building runs the author's defaults and validators, so it is done once, and replay decodes the outcome.
            result["built"] = self.branch.frame.codec.encode(typed_value(self.schema, answer.value))
        if self.output:
            result["output"] = str(await in_thread(self.write_output, result))
        if before:
            diff = await diff_since(steps.services.processes, cwd, before, hidden=steps.services.hidden)
            result |= {"diff": diff, "worktree": str(cwd)}
        return result

    def _output_of(self, result: Json) -> bytes:
        return str(result["text"]).encode(errors="replace") if self.schema is None else dump(result["value"])

    def write_output(self, result: Json) -> Path:
        return _write(self.link.options.cwd / (self.output or ""), self._output_of(result))

    def offer_output(self, result: Json) -> bool:
        """Writes a recorded result's output file if it is missing. Tells whether the file now holds that result."""
        path, content = self.link.options.cwd / (self.output or ""), self._output_of(result)
        if not os.path.lexists(path):
            self.write_output(result)
        return path.is_file() and path.read_bytes() == content


def _write(path: Path, content: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch, open(f"{scratch}/draft", "wb") as draft:
        draft.write(content)
        draft.flush()
        os.fsync(draft.fileno())
        os.replace(draft.name, path)  # Replacing never follows a link that the agent may have left here.
    return path
