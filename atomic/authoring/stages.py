"""Takes the steps of `ctx.task` and `ctx.stage`, which are prompts for agents."""

import contextlib
import functools
import os
from collections.abc import AsyncIterator, Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, overload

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
from atomic.authoring.worktree_setup import open_prepared_worktree
from atomic.fork.fingerprints import Fingerprints, of_files
from atomic.journal.codec import as_json
from atomic.journal.selectors import find_step
from atomic.journal.state import Node, RunState
from atomic.journal.statuses import StepStatus
from atomic.journal.step_data import PromptRecipe, PromptResult
from atomic.sandbox.allow_list import check_network
from atomic.sandbox.environment import check_secrets
from atomic.values.budget import Budget
from atomic.values.checking import check
from atomic.values.errors import InvalidInput
from atomic.values.records import dump, from_json
from atomic.values.usage import Usage

if TYPE_CHECKING:
    from atomic.delivery.steps import DeliverySteps

T = TypeVar("T")
S = TypeVar("S")

_OPTION_TYPES: dict[str, Any] = {
    "fallback_models": list[str],
    "agent": str | None,
    "system": str | None,
    "system_prompt": str | None,
    "tools": list[str] | None,
    "excluded_tools": list[str],
    "permissions": Literal["ask", "allow", "deny"] | None,
    "reads": list[Path],
    "worktree": bool,
    "sandbox": bool | Literal["required"] | None,
    "network": bool | list[str] | None,
    "secrets": list[str],
    "group": str | None,
    "budget": Budget | None,
}
_HASHED_APART = ("previous", "reads", "context", "cwd", "output", "model", "agent", "check", "rounds")
"""Options that go into the prompt or into other steps, or into the recipe in another form than they were given in."""
_DEFAULT_ROUNDS = 3


def finished_stage(state: RunState, finished: dict[str, int], stage: "str | StageResult[Any] | Stage[Any]") -> Node:
    """Return the stage that a handle stands for, or the latest of this name that the body has seen finish."""
    if isinstance(stage, Stage):
        if not stage.has_finished:
            raise InvalidInput(f"Stage {stage.name!r} has not finished.")
        return find_step(state, stage.id)
    if isinstance(stage, StageResult):
        return find_step(state, stage.stage_id)
    if stage not in finished:
        raise InvalidInput(f"No stage named {stage!r} has finished.")
    return state.nodes[finished[stage]]


def _previous_as_text(previous: object) -> str:
    """Return the `previous` option as the `<previous>` blocks that go before a prompt."""
    if isinstance(previous, list | tuple) and any(isinstance(each, StageResult) for each in previous):
        return "".join(map(_previous_as_text, previous))
    source = ""
    if isinstance(previous, StageResult):
        source = f" stage={previous.stage!r}"
        previous = previous.text if previous.value is None else previous.value
    text = previous if isinstance(previous, str) else dump(as_json(previous)).decode()
    return f"<previous{source}>\n{text}\n</previous>\n\n"


def _checked_options(name: str, options: StageOptions) -> dict[str, Any]:
    """Return a stage's options with their proper types. Raises `InvalidInput` if one is unknown or wrong."""
    refuse_unknown(options, StageOptions, f"Stage {name!r}")
    checked: dict[str, Any] = dict(options)
    for option in _OPTION_TYPES.keys() & checked.keys():
        checked[option] = check(checked[option], _OPTION_TYPES[option], f"Stage {name!r}: {option}")
    check_secrets(checked.get("secrets", ()), f"Stage {name!r}: secrets")
    check_network(checked.get("network"), f"Stage {name!r}: network")
    if checked.get("max_turns") is not None:
        whole(checked["max_turns"], "max_turns", 1)
    if checked.get("timeout") is not None:
        seconds(checked["timeout"], "timeout")
    return checked


def _agent_options(
    name: str, checked: dict[str, Any], cwd: Path, run_agent: str | None, run_model: str | None
) -> AgentOptions:
    """Return the options of a stage's agent, with the run's folder, agent and model where the stage gives none."""
    chosen = {field.name: checked[field.name] for field in attrs.fields(AgentOptions) if field.name in checked}
    default_agent = run_agent or "atomic"
    agent = checked.get("agent") or default_agent
    default_model = run_model if agent == default_agent else None  # Another agent may not know the run's model.
    chosen["name"] = name
    chosen["cwd"] = cwd / (checked.get("cwd") or "")
    chosen["agent"] = None if agent == "atomic" else agent
    chosen["model"] = checked.get("model") or default_model
    return AgentOptions(**chosen)


def _model_in_fork(state: RunState, name: str) -> str | None:
    """Return the model that a fork's `--stage-model` gives this stage, if any. A name wins over a glob."""
    models = state.created.stage_models
    return models.get(name) or next((model for glob, model in models.items() if fnmatchcase(name, glob)), None)


class Stage(Generic[T]):
    """One conversation with an agent, as `async with ctx.stage(name) as stage` gives it.

    It takes one prompt at a time, and only inside its block. The agent remembers the earlier prompts, after a resume
    too.

    Attributes:
        name: The name that it was given.
        id: Its id, which tells it from others of that name.
        result: Its latest answer's `value`, or that answer's `text` if it has none. It is `None` until the first.
        has_finished: Whether its block has ended without an error.
    """

    def __init__(
        self,
        parts: RunParts,
        steps: Steps,
        fingerprints: Fingerprints,
        finished_stages: dict[str, int],
        delivery: "Callable[[], DeliverySteps]",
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
        self._delivery = delivery
        state = parts.recorder.state
        checked = _checked_options(name, options)
        timeout = checked.get("timeout")
        self._timeout = None if timeout is None else float(timeout)
        self.name = check(name, str, "A stage's name")
        self.id = ""
        self.result: Any = None
        self.has_finished = False
        self._schema = schema
        self._options = options
        self._prompts = 0
        self._state: Literal["idle", "busy", "closed"] = "idle"
        self._block: Node | None = None
        """The step of the `async with` block. A stage of `ctx.task` has none."""
        agent_options = _agent_options(name, checked, cwd, run_agent=agent, run_model=state.created.model)
        if model := _model_in_fork(state, name):
            agent_options = attrs.evolve(agent_options, model=model, fallback_models=())
        context = options.get("context", "fresh")
        source = None if context == "fresh" else finished_stage(state, finished_stages, context)
        self._continued_stage = source.start.name if source else None
        self._cwd = agent_options.cwd
        self._link = StageLink(
            parts,
            steps.ask_person,
            functools.partial(open_prepared_worktree, parts, steps, temporary=True),
            agent_options,
            budget=checked.get("budget"),
            worktree=options.get("worktree", False),
            context=source.index if source else None,
        )

    @overload
    async def prompt(
        self,
        text: str,
        *,
        schema: type[S],
        output: PathLike | None = ...,
        check: str | None = ...,
        rounds: int | None = ...,
    ) -> StageResult[S]: ...
    @overload
    async def prompt(
        self,
        text: str,
        *,
        schema: Any = ...,
        output: PathLike | None = ...,
        check: str | None = ...,
        rounds: int | None = ...,
    ) -> StageResult[T]: ...
    @must_be_awaited
    async def prompt(
        self,
        text: str,
        *,
        schema: Any = ...,
        output: PathLike | None = None,
        check: str | EllipsisType | None = ...,
        rounds: int | None = None,
    ) -> StageResult[Any]:
        """Send the agent a prompt as a step, and return its answer as a `StageResult`.

        Replay returns the recorded answer, and asks no model. A prompt that a crash or a quit cut off goes on after the
        last whole message. Cancellation stops the agent, and leaves the changes that it has made to files.

        Args:
            text: What the agent is asked.
            schema: The type of this result's `value`, in place of the stage's. `None` asks for text alone.
            output: A file for this result, in place of the stage's.
            check: A shell command that must pass when the agent has answered, in place of the stage's. It runs in the
                sandbox as a step, and a failure goes back to the agent as another prompt. `None` runs none.
            rounds: How many answers the agent may give, in place of the stage's number. The result is the last answer,
                with the usage of them all.

        Raises:
            StageFailed: The model or the agent failed, or the stage reached its `max_turns` or its own budget. Its code
                is `check_failed` if the check still failed after the last round.
            StepTimeout: It took longer than the stage's `timeout`.
            InvalidInput: The text is empty, the schema is wrong, another prompt is under way, or the block has ended.
        """
        schema = self._schema if schema is ... else schema
        command = self._options.get("check") if check is ... else check
        if command is None:
            return await self._prompt_once(text, schema, output)

        from atomic.delivery.checks import Check, check_command  # A stage without a check never loads it.

        options = self._link.options
        check_command(command, f"Stage {self.name!r}: check")
        rounds = whole(self._options.get("rounds", _DEFAULT_ROUNDS) if rounds is None else rounds, "rounds", 1)
        wanted = Check(command, options.sandbox, options.network, options.secrets, self._timeout)
        steps = self._delivery()
        steps.tools.require_bash("check")
        # The stage of a `ctx.task` has no block, and now needs one, so that its prompts share a conversation.
        async with contextlib.nullcontext() if self._block else self.opened():
            ask = functools.partial(self._prompt_once, schema=schema, output=output)
            return await wanted.ask_until_passed(steps, ask, text, self._cwd, rounds)

    async def _prompt_once(self, text: str, schema: Any, output: PathLike | None) -> StageResult[Any]:
        block = self._block
        text = self._compose(check(text, str, f"The prompt of stage {self.name!r}"))
        self._prompts += 1
        asked = {
            "prompt": text,
            "schema": None if schema is None else schema_json(schema),
            "context": self._continued_stage,
        }
        output = output or self._options.get("output")
        path = Path(output) if output else None
        branch = current_branch("stage", self.name)
        if self._state != "idle":
            raise InvalidInput(
                f"Stage {self.name!r} is {self._state}. It takes one prompt at a time, inside its block."
            )
        self._state = "busy"
        try:
            node = await self._steps.perform(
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
        answer = self._result_from(data, block or node, schema, branch)
        self.result = answer.result
        return answer

    def _result_from(self, data: PromptResult, stage: Node, schema: Any, branch: Branch) -> StageResult[Any]:
        """Return a prompt's recorded result as the workflow sees it."""
        if "built" in data:
            value = branch.frame.codec.decode(data["built"])
        elif schema is not None:  # A dry run's stand-in, or a result of version 0.1.0, holds only the agent's JSON.
            value = typed_value(schema, as_json(data["value"]))
        else:
            value = None
        return StageResult(
            stage=self.name,
            stage_id=self._recorder.state.node_id(stage),
            text=data["text"],
            value=value,
            usage=from_json(data["usage"], Usage),
            model=data["model"],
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
            reads=self._reads(),
            schema=schema,
            output=output,
            timeout=self._timeout,
            recipe=self._recipe(output),
        )

    def _recipe(self, output: Path | None) -> PromptRecipe:
        """Return the hashes by which a fork tells whether the stage's options, or the files in `reads`, changed."""
        given = self._link.options
        options = {name: value for name, value in self._options.items() if name not in _HASHED_APART}
        model = getattr(given.model, "name", given.model)
        cwd = place_of(self._recorder.state, self._cwd)
        settings = self._fingerprints.of(sorted(options.items()), model, given.agent, cwd, output and str(output))
        reads = self._reads()
        return PromptRecipe(settings, of_files(self._cwd / path for path in reads) if reads else "")

    def _reads(self) -> list[str]:
        """Return the files that the latest prompt tells the agent to read. Only the first has any."""
        if self._prompts > 1:
            return []
        return [os.fspath(path) for path in self._options.get("reads", ())]

    def _compose(self, text: str) -> str:
        """Return a prompt as the agent gets it. The first begins with `previous` and `reads`."""
        if not text.strip():
            raise InvalidInput(f"The prompt of stage {self.name!r} is empty.")
        if self._prompts:
            return text
        reads: Sequence[PathLike] = self._options.get("reads", ())
        if reads:
            files = "".join(f"- {os.fspath(path)}\n" for path in reads)
            text = f"Read these first:\n{files}\n{text}"
        previous = self._options.get("previous")
        if previous is not None:
            text = _previous_as_text(previous) + text
        return text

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
        self.id = self._recorder.state.node_id(node)
        try:
            yield self
        except Exception as error:
            await self._close(node, "failed")
            self._steps.tell_of_end(node, error)
            raise
        except BaseException:
            await self._close(node, "cancelled")
            raise
        self._finished_stages[self.name] = node.index
        self.has_finished = True
        await self._close(node, "completed")
        self._steps.tell_of_end(node, None)
        if self._recorder.stopping:
            raise Stopping

    async def _close(self, block: Node, status: StepStatus) -> None:
        self._state = "closed"
        await self._link.close_agent(end_stage=True)
        if block.status != status:
            self._recorder.mark(block.index, status)
