"""A prompt as a step: it hands the work to its stage's actor, and makes the answer a result."""

import contextlib
import os
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

import attrs
import msgspec
import trio

from atomic.actors.allowance import Allowance
from atomic.actors.branch import Branch
from atomic.actors.core import ActorGone, Ref
from atomic.actors.journal_writer import in_thread
from atomic.actors.lifecycle import RunLifecycle
from atomic.actors.open_stages import CloseAgent, PromptJob, StageMessage
from atomic.actors.parts import RunParts
from atomic.actors.recorder import RunRecorder
from atomic.actors.stage import StageActor
from atomic.actors.stage_files import StageFiles
from atomic.actors.step import AskPerson, Step
from atomic.agent.conversation import Conversation
from atomic.agent.entries import Copied, Moved, encode
from atomic.agent.protocol import AgentOptions, Answer, Prompt
from atomic.agent.schemas import typed_value
from atomic.agent.services import Services
from atomic.journal.state import Node
from atomic.journal.step_data import PromptRecipe, PromptResult
from atomic.values.budget import Budget
from atomic.values.errors import InvalidInput, StepTimeout
from atomic.values.records import dump, to_json
from atomic.workspace.worktrees import Worktree

EARLIER_ATTEMPT = (
    "\n\nAn earlier attempt at this task had other instructions, and did not finish. "
    "Some of its work may be in the files, so look at them before you rely on them."
)
"""Follows a prompt that has taken the place of another."""


class StageLink(msgspec.Struct, eq=False):
    """The body's end of a stage. It builds and starts the actor, at the first prompt that is not replayed."""

    _parts: RunParts
    _ask_person: AskPerson
    _open_worktree: Callable[[Branch, Node, str, Path], Awaitable[Worktree]]
    """Is given the calling branch, the stage, a label and a folder of the repository. Returns a ready worktree."""
    options: AgentOptions
    budget: Budget | None = None
    worktree: bool = False
    """Whether the stage works in a worktree of its own."""
    context: int | None = None
    """The finished stage whose conversation this one begins with."""
    index: int | None = None
    """The stage's node. A `ctx.task` has none until its prompt starts, and is then that prompt's node."""
    _ref: Ref[StageMessage] | None = None

    def writing(self, step: int, file: Path) -> contextlib.AbstractAsyncContextManager[None]:
        """Return a block in which a prompt writes a file itself, and not through its agent."""
        return self._parts.files.tracker.writing(step, file, reads=False)

    async def actor_for(self, prompt: Node, branch: Branch) -> Ref[StageMessage]:
        """Return the address of the stage's actor, and start that if this is its first prompt."""
        if self._ref is None:
            if self.index is None:
                self.index = prompt.index
            node = self._parts.recorder.state.nodes[self.index]
            if self.worktree:
                await self.move_to_worktree(node, branch)
            if not self.options.cwd.is_dir():
                raise InvalidInput(f"Stage {node.start.name!r} is to work in {self.options.cwd}, which is no folder.")
            if self.context is not None:
                await self._copy_conversation(self.context, node.index)
            if prompt.start.kind == "prompt" and prompt.index in self._parts.recorder.state.code.predecessors:
                await self._take_back_replaced_prompts(node)
            self._ref = self._parts.open_stages.start(node.index, self._build_actor(node))
        return self._ref

    def _build_actor(self, node: Node) -> StageActor:
        parts = self._parts
        allowance = Allowance(
            parts.budgets,
            parts.recorder,
            parts.services,
            stage=node,
            own_budget=self.budget,
            external_agent=self.options.agent,
        )
        return StageActor(
            node,
            self.options,
            recorder=parts.recorder,
            activity=parts.activity,
            allowance=allowance,
            files=StageFiles(parts.files, self.options, node.index),
            services=parts.services,
            ask_person=self._ask_person,
            show=parts.show,
        )

    async def move_to_worktree(self, node: Node, branch: Branch) -> None:
        """Make the stage's worktree, or find it again, and have the agent work there."""
        recorder = self._parts.recorder
        label = f"{node.start.name}-{recorder.state.node_id(node)[-6:]}"
        tree = await self._open_worktree(branch, node, label, self.options.cwd)
        self.options = attrs.evolve(self.options, cwd=tree.path)

    async def _copy_conversation(self, source: int, index: int) -> None:
        log = self._parts.recorder.log
        if not await in_thread(log.store.read, log.lease.run_id, index):
            for entry in await in_thread(log.store.read, log.lease.run_id, source):
                log.append_entry(index, entry)
            self.mark_copied(index)

    async def _take_back_replaced_prompts(self, stage: Node) -> None:
        """Have a conversation go on from before a prompt that an edit has replaced. Those that finished stay."""
        state, log = self._parts.recorder.state, self._parts.recorder.log
        conversation = Conversation(await in_thread(log.store.read, state.run_id, stage.index))
        replaced = (state.node_id(state.nodes[index]) for index in state.code.predecessors.values())
        entries = [conversation.branch.inputs[each] for each in replaced if each in conversation.branch.inputs]
        if entries:
            log.append_entry(stage.index, encode(Moved(conversation.parent(min(entries)))))
            self.mark_copied(stage.index)

    def mark_copied(self, index: int) -> None:
        """Note that the conversation is a copy, so that two stages never continue one session of an external agent."""
        if self.options.agent:
            self._parts.recorder.log.append_entry(index, encode(Copied()))

    async def close_agent(self, *, end_stage: bool) -> None:
        """Wait until the agent and its processes are gone, even if the caller is cancelled."""
        if self._ref is None or self.index is None:
            return
        with trio.CancelScope(shield=True), contextlib.suppress(ActorGone), self._parts.activity.other_work():
            await self._ref.ask(CloseAgent(end_stage))
        if end_stage:
            self._ref = None
            self._parts.open_stages.forget(self.index)


class PromptStep(Step):
    """One prompt of a stage. `output` is a file for the answer, relative to the stage's folder."""

    recipe: PromptRecipe

    def __init__(
        self,
        branch: Branch,
        link: StageLink,
        recorder: RunRecorder,
        lifecycle: RunLifecycle,
        services: Services,
        *,
        text: str,
        reads: Sequence[str],
        schema: Any,
        output: Path | None,
        timeout: float | None,
        recipe: PromptRecipe,
    ) -> None:
        super().__init__(branch)
        self.link = link
        self.text = text
        self.reads = reads
        self.schema = schema
        self.output = output
        self.recipe = recipe
        self._recorder = recorder
        self._lifecycle = lifecycle
        self._services = services
        self._timeout = timeout

    async def work(self, node: Node) -> PromptResult:
        link = self.link
        stage = await link.actor_for(node, self.branch)
        is_only_prompt = node.start.kind == "stage"
        outcome: Answer | Exception | None = None
        try:
            outcome = await self._get_answer(stage, node)
        except Exception as error:
            outcome = error
        finally:
            if is_only_prompt or not isinstance(outcome, Answer):
                await link.close_agent(end_stage=is_only_prompt)
        if isinstance(outcome, Exception):
            raise outcome
        return await self._result_of(outcome, node)

    async def _get_answer(self, stage: Ref[StageMessage], node: Node) -> Answer:
        state = self._recorder.state
        text = self.text + EARLIER_ATTEMPT if node.index in state.code.predecessors else self.text
        prompt = Prompt(state.node_id(node), text, self.schema, reads=self.reads)
        with self._lifecycle.deadline(self._timeout) as countdown:
            job = PromptJob(prompt, node.index, self.branch, countdown)
            stage.tell(job)
            await job.done.wait()
            if isinstance(job.outcome, BaseException):
                raise job.outcome
            assert job.outcome is not None
            self.quote = job.quote
            return job.outcome
        raise StepTimeout(f"Stage {node.start.name!r} did not finish within {self._timeout:g} seconds.")

    async def _result_of(self, answer: Answer, node: Node) -> PromptResult:
        result = PromptResult(text=answer.text, value=answer.value, model=answer.model, usage=to_json(node.usage))
        if self.schema is not None:
            # Building runs the author's defaults and validators, so it is done once, and replay decodes the outcome.
            result["built"] = self.branch.frame.codec.encode(typed_value(self.schema, answer.value))
        if self.output:
            async with self.link.writing(node.index, self.output_path):
                result["output"] = str(await in_thread(self.write_output, result))
        state, cwd = self._recorder.state, self.link.options.cwd
        trees = (state.files.worktrees.get(str(folder)) for folder in (cwd, *cwd.parents))
        if tree := next(filter(None, trees), None):
            from atomic.actors.step_diffs import diff_for_result

            result["diff"] = await diff_for_result(self._recorder, self._services.processes, node, tree.name)
            result["worktree"] = str(cwd)
        return result

    @property
    def output_path(self) -> Path:
        """Where the answer is written, for a prompt that has an `output`."""
        return self.link.options.cwd / (self.output or "")

    def _output_of(self, result: PromptResult) -> bytes:
        if self.schema is None:
            return result["text"].encode(errors="replace")
        return dump(result["value"])

    def write_output(self, result: PromptResult) -> Path:
        """Write a result to the output file, whole or not at all, and return the file's path."""
        path = self.output_path
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch, open(f"{scratch}/draft", "wb") as draft:
            draft.write(self._output_of(result))
            draft.flush()
            os.fsync(draft.fileno())
            os.replace(draft.name, path)  # Replacing never follows a link that the agent may have left here.
        return path

    def has_output(self, result: PromptResult) -> bool:
        """Return whether the output file holds this result."""
        return self.output_path.is_file() and self.output_path.read_bytes() == self._output_of(result)
