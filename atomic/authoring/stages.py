"""`ctx.task` and `ctx.stage`: prompts for agents."""

import contextlib
import os
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar, overload

import attrs

from atomic.actors.branch import Branch, cleanup_shielded, current_branch, new_cancellation
from atomic.actors.lifecycle import Stopping
from atomic.actors.parts import RunParts
from atomic.actors.prompt import PromptStep, StageLink
from atomic.actors.steps import Steps, value_of
from atomic.agent.protocol import AgentOptions
from atomic.agent.schemas import schema_json, typed_value
from atomic.authoring.awaiting import must_be_awaited
from atomic.authoring.options import PathLike, StageOptions, refuse_unknown, seconds, whole
from atomic.authoring.results import StageResult
from atomic.authoring.tools import place_of
from atomic.fork.fingerprints import Fingerprints, of_files
from atomic.journal.codec import as_json
from atomic.journal.selectors import find_step
from atomic.journal.state import Node, RunState
from atomic.journal.statuses import StepStatus
from atomic.journal.step_data import PromptRecipe, PromptResult
from atomic.sandbox.environment import check_secrets
from atomic.values.budget import Budget
from atomic.values.checking import check
from atomic.values.errors import InvalidInput
from atomic.values.records import dump, from_json
from atomic.values.usage import Usage

T = TypeVar("T")
S = TypeVar("S")

_CHECKED: dict[str, Any] = {
    "fallback_models": list[str],
    "agent": str | None,
    "system": str | None,
    "tools": list[str] | None,
    "excluded_tools": list[str],
    "permissions": Literal["ask", "allow", "deny"] | None,
    "reads": list[Path],
    "worktree": bool,
    "sandbox": bool | Literal["required"] | None,
    "secrets": list[str],
    "group": str | None,
    "budget": Budget | None,
}
_NOT_OPTIONS = ("previous", "reads", "context", "cwd", "output", "model", "agent")


def finished_stage(state: RunState, finished: dict[str, int], stage: "str | StageResult[Any]") -> Node:
    """Return the stage that gave this result, or the latest of this name that the body has seen finish."""
    if isinstance(stage, StageResult):
        return find_step(state, stage.stage_id)
    if stage not in finished:
        raise InvalidInput(f"No stage named {stage!r} has finished.")
    return state.nodes[finished[stage]]


def _handed_on(previous: object) -> str:
    if isinstance(previous, list | tuple) and any(isinstance(each, StageResult) for each in previous):
        return "".join(map(_handed_on, previous))
    source = ""
    if isinstance(previous, StageResult):
        source, previous = f" stage={previous.stage!r}", previous.text if previous.value is None else previous.value
    text = previous if isinstance(previous, str) else dump(as_json(previous)).decode()
    return f"<previous{source}>\n{text}\n</previous>\n\n"


class Stage(Generic[T]):
    """One conversation with an agent."""

    def __init__(
        self,
        parts: RunParts,
        steps: Steps,
        fingerprints: Fingerprints,
        finished_stages: dict[str, int],
        *,
        name: str,
        cwd: Path,
        agent: str | None,
        schema: Any,
        options: StageOptions,
    ) -> None:
        self._steps = steps
        self._recorder = parts.recorder
        self._lifecycle = parts.lifecycle
        self._services = parts.services
        self._calls = parts.calls
        self._fingerprints = fingerprints
        self._finished_stages = finished_stages
        state = parts.recorder.state
        refuse_unknown(options, StageOptions, f"Stage {name!r}")
        given: dict[str, Any] = dict(options)
        for option in _CHECKED.keys() & given.keys():
            given[option] = check(given[option], _CHECKED[option], f"Stage {name!r}: {option}")
        check_secrets(given.get("secrets", ()), f"Stage {name!r}: secrets")
        if (turns := options.get("max_turns")) is not None:
            whole(turns, "max_turns", 1)
        self._timeout = None if (limit := options.get("timeout")) is None else seconds(limit, "timeout")
        self.name = check(name, str, "A stage's name")
        self._schema = schema
        self._options = options
        self._prompts = 0
        self._state: Literal["idle", "busy", "closed"] = "idle"
        self._block: Node | None = None
        chosen = {field.name: given[field.name] for field in attrs.fields(AgentOptions) if field.name in given}
        usual = agent or "atomic"
        agent = options.get("agent") or usual
        chosen |= {"name": name, "cwd": cwd / (options.get("cwd") or ""), "agent": None if agent == "atomic" else agent}
        chosen["model"] = options.get("model") or (state.created.model if agent == usual else None)
        context = options.get("context", "fresh")
        source = None if context == "fresh" else finished_stage(state, finished_stages, context)
        self._source = source.start.name if source else None
        self._cwd = chosen["cwd"]
        self._link = StageLink(
            parts,
            steps.ask_person,
            AgentOptions(**chosen),
            budget=given.get("budget"),
            worktree=options.get("worktree", False),
            context=source.index if source else None,
        )

    @overload
    async def prompt(self, text: str, *, schema: type[S], output: PathLike | None = ...) -> StageResult[S]: ...
    @overload
    async def prompt(self, text: str, *, schema: Any = ..., output: PathLike | None = ...) -> StageResult[T]: ...
    @must_be_awaited
    async def prompt(self, text: str, *, schema: Any = ..., output: PathLike | None = None) -> StageResult[Any]:
        """Runs the agent until it has answered. `schema` and `output` replace the stage's, for this prompt."""
        steps, block = self._steps, self._block
        schema = self._schema if schema is ... else schema
        text = self._compose(check(text, str, f"The prompt of stage {self.name!r}"))
        self._prompts += 1
        asked = {"prompt": text, "schema": None if schema is None else schema_json(schema), "context": self._source}
        path = Path(file) if (file := output or self._options.get("output")) else None
        branch = current_branch("stage", self.name)
        if self._state != "idle":
            raise InvalidInput(
                f"Stage {self.name!r} is {self._state}. It takes one prompt at a time, inside its block."
            )
        self._state = "busy"
        try:
            node = await steps.perform(
                branch,
                branch.key("prompt" if block else "stage", self.name),
                as_json({name: value for name, value in asked.items() if value is not None}),
                lambda: self._step_for(branch, text, schema, path),
                within=block.index if block else None,
            )
        finally:
            self._state = "idle"
        data: PromptResult = value_of(node, branch.frame.codec)
        if not block:
            self._finished_stages[self.name] = node.index
        if "built" in data:
            value = branch.frame.codec.decode(data["built"])
        elif schema is not None:  # A dry run's stand-in, or a result of version 0.1.0, holds only the agent's JSON.
            value = typed_value(schema, as_json(data["value"]))
        else:
            value = None
        return StageResult(
            self.name,
            self._recorder.state.node_id(block or node),
            data["text"],
            value,
            from_json(data["usage"], Usage),
            data["model"],
            output=Path(data["output"]) if "output" in data else None,
            worktree=Path(data["worktree"]) if "worktree" in data else None,
            diff=data.get("diff"),
        )

    def _step_for(self, branch: Branch, text: str, schema: Any, output: Path | None) -> PromptStep:
        return PromptStep(
            branch,
            self._link,
            self._recorder,
            self._lifecycle,
            self._services,
            text=text,
            schema=schema,
            output=output,
            timeout=self._timeout,
            recipe=self._recipe(output),
        )

    def _recipe(self, output: Path | None) -> PromptRecipe:
        given = self._link.options
        options = {name: value for name, value in self._options.items() if name not in _NOT_OPTIONS}
        model = getattr(given.model, "name", given.model)
        cwd = place_of(self._recorder.state, self._cwd)
        settings = self._fingerprints.of(sorted(options.items()), model, given.agent, cwd, output and str(output))
        reads = () if self._prompts > 1 else self._options.get("reads")
        return PromptRecipe(settings, of_files(self._cwd / path for path in reads) if reads else "")

    def _compose(self, text: str) -> str:
        if not text.strip():
            raise InvalidInput(f"The prompt of stage {self.name!r} is empty.")
        if self._prompts:
            return text
        reads: Sequence[PathLike] = self._options.get("reads", ())
        files = "".join(f"- {os.fspath(path)}\n" for path in reads)
        previous = self._options.get("previous")
        return ("" if previous is None else _handed_on(previous)) + (files and f"Read these first:\n{files}\n") + text

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator["Stage[T]"]:
        """Take prompts for as long as the block lasts, and then close the agent. `ctx.stage` returns this."""
        branch = current_branch("stage", self.name)
        if new_cancellation(branch):
            with cleanup_shielded(branch):
                async with self.opened():
                    yield self
            return
        node = self._block = await self._steps.open_block(branch, branch.key("stage", self.name), "several prompts")
        self._link.index = node.index
        status: StepStatus = "cancelled"
        try:
            yield self
            status = "completed"
            self._finished_stages[self.name] = node.index
        except Exception:
            status = "failed"
            raise
        finally:
            self._state = "closed"
            await self._link.close_agent(end_stage=True)
            if node.status != status:
                self._recorder.mark(node.index, status)
        if self._recorder.stopping:
            raise Stopping
