"""Runs and steps as people and programs see them."""

import os
import time
from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from atomic.journal.codec import Codec, as_json, plain
from atomic.journal.events import Failure
from atomic.journal.replay import finished_after
from atomic.journal.selectors import SHOWN, open_gates, question_of
from atomic.journal.state import Node, RunState
from atomic.journal.statuses import RunStatus, StepStatus
from atomic.values.budget import Budget
from atomic.values.errors import AtomicError, NotStorable
from atomic.values.records import Json, milliseconds
from atomic.values.terminal import one_line
from atomic.values.usage import Usage

LOG_LINES = 50


class RunIncomplete(AtomicError):
    """`unwrap` was called on a run that has no result."""


@attrs.frozen
class Error:
    code: str
    message: str

    @classmethod
    def of(cls, failure: Failure | None) -> "Error | None":
        return cls(failure.code, failure.message) if failure else None


@attrs.frozen(kw_only=True)
class PendingInput:
    """An open question."""

    prompt_id: str
    kind: str
    message: str
    choices: tuple[str, ...] | None
    name: str
    run_id: str
    initial: str | None = None
    details: Json = None
    stage_id: str | None = None
    """The stage or tool node that asks, if it is not the workflow's body."""


@attrs.define(kw_only=True)  # A run may have 100,000, and a frozen one takes three times as long to make.
class NodeView:
    id: str
    kind: str
    name: str
    status: StepStatus
    parent_ids: tuple[str, ...]
    index: int
    """Its place in the order of starts."""
    within: str | None
    """The nested workflow that it is part of."""
    depth: int
    attempts: int
    started_at: float = milliseconds()
    ended_at: float | None = milliseconds()
    model: str | None
    usage: Usage
    error: Error | None
    reused: bool = False
    """Whether a fork took its result from the source run."""
    not_reused: str | None = None
    """Why a fork ran it."""
    phase: str | None = None
    """Of a plan's node."""


@attrs.frozen(kw_only=True)
class RunView:
    run_id: str
    name: str
    status: RunStatus
    resumable: bool
    result: Any = attrs.field(metadata={"json": {"unstruct_hook": as_json}})
    """With its own type where this process has the workflow, and otherwise as JSON data."""
    error: Error | None
    awaiting_input: tuple[PendingInput, ...]
    usage: Usage
    nodes: tuple[NodeView, ...] = ()
    """Empty in a list of runs."""
    label: str | None = None
    identity: str = ""
    """The label, or else its objective or prompt, or else its id."""
    key: str | None = None
    origin: str | None = None
    session: str | None = None
    project: str = ""
    cwd: str = ""
    inputs: Json = None
    started_at: float = milliseconds()
    ended_at: float | None = milliseconds()
    elapsed: float = milliseconds("elapsedMs")
    """Seconds of work."""
    reason: str | None = None
    """Of `ctx.exit`."""
    traceback: str | None = None
    until: float | None = milliseconds()
    """When a block clears, or a wait ends, by itself."""
    budget: Budget | None = None
    owner_pid: int | None = None
    active_stages: tuple[str, ...] = ()
    summary: str | None = None
    summarized_through: float | None = milliseconds()
    warnings: tuple[str, ...] = ()
    worktrees: tuple[Json, ...] = ()
    logs: tuple[str, ...] = ()
    """The last lines of `ctx.log`."""
    messages: tuple[Json, ...] = ()
    """Intercom messages, with how far each has got."""
    is_plan: bool = False
    """Whether `show` and `revisions` apply to it."""
    forked_from: str | None = None
    forks: tuple[str, ...] = ()
    """Only where one run is asked for."""

    def unwrap(self) -> Any:
        """The result of a run that completed or was skipped. Otherwise raises `RunIncomplete`."""
        if self.status in ("completed", "skipped"):
            return self.result
        why = f": {self.error.message}" if self.error else "."
        error = RunIncomplete(f"Run {self.run_id[:8]} is {self.status}{why}")
        error.code = self.error.code if self.error else self.status
        if self.traceback:
            error.add_note(self.traceback)
        raise error

    @property
    def next_step(self) -> str | None:
        """The command that continues the run."""
        run = self.run_id[:8]
        if self.awaiting_input:
            question = self.awaiting_input[0]
            which = f" --prompt {question.prompt_id}" if len(self.awaiting_input) > 1 else ""
            value = "yes" if question.kind == "confirm" else "VALUE"
            return f"atomic answer {run} {value}{which}" + ("" if self.owner_pid else " --resume")
        stopped = self.status == "paused" or not self.owner_pid
        return f"atomic resume {run}" if self.resumable and stopped else None


class Graph:
    """Draws the recorded edges between the steps that people see."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        self._ids: dict[int, str] = {}
        self._ends: dict[int, tuple[str, ...]] = {}
        self._shared: dict[int, tuple[str, ...]] = {}
        self._inside: dict[int, list[Node]] | None = None
        self._prompts: dict[int | None, list[Node]] | None = None

    def id(self, index: int) -> str:
        if index not in self._ids:
            self._ids[index] = self._state.node_id(self._state.nodes[index])
        return self._ids[index]

    def _after(self, steps: Sequence[int]) -> tuple[str, ...]:
        if len(steps) == 1:
            return self._end_of(steps[0])
        if steps and id(steps) not in self._shared:  # Siblings share one tuple, which may be long.
            self._shared[id(steps)] = tuple(dict.fromkeys(end for step in steps for end in self._end_of(step)))
        return self._shared[id(steps)] if steps else ()

    def _end_of(self, index: int) -> tuple[str, ...]:
        """A prompt stands for its stage, and a nested workflow for its last steps."""
        node = self._state.nodes[index]
        if node.start.kind == "prompt" and node.start.within is not None:
            return (self.id(node.start.within),)
        if node.start.kind not in SHOWN:
            return self._after(node.parents)
        if node.start.kind == "workflow" and (inner := self._steps_in(index)):
            if index not in self._ends:
                followed = {end for each in inner for end in self._after(each.parents)}
                ends = (end for each in inner for end in self._end_of(each.index) if end not in followed)
                self._ends[index] = tuple(ends)
            return self._ends[index]
        return (self.id(index),)

    def _steps_in(self, index: int) -> list[Node]:
        if self._inside is None:
            self._inside = {}
            for node in self._state.nodes:
                if node.start.within is not None and node.start.kind in SHOWN:
                    self._inside.setdefault(node.start.within, []).append(node)
        return self._inside.get(index, [])

    def view(self, node: Node) -> NodeView:
        start = node.start
        children, holder = [], None
        if start.within is not None:
            children = [outer for outer in self._state.enclosing(node) if outer.start.kind == "workflow"]
            holder = next((outer for outer in self._state.enclosing(node) if outer.start.kind in SHOWN), None)
        verdicts = self._verdicts(node) if self._state.created.forked_from else ()
        return NodeView(
            id=self.id(node.index),
            kind=start.kind,
            name=start.name,
            status=node.status,
            parent_ids=self._after(node.parents) or ((self.id(holder.index),) if holder else ()),
            index=node.index,
            within=self.id(children[0].index) if children else None,
            depth=len(children),
            attempts=node.attempts,
            started_at=start.at,
            ended_at=node.ended_at,
            model=node.model,
            usage=node.usage,
            error=Error.of(node.error) if node.error else None,
            reused=bool(verdicts) and not any(verdicts),
            not_reused=next(filter(None, verdicts), None) if verdicts else None,
            phase=self._state.notes.get(f"plan stage {start.name}", {}).get("phase") if start.block else None,
        )

    def _verdicts(self, node: Node) -> list[str | None]:
        """A stage of several prompts has theirs."""
        prompts = node.start.block and node.start.kind == "stage"
        if prompts and self._prompts is None:
            self._prompts = {}
            for each in self._state.nodes:
                self._prompts.setdefault(each.start.within, []).append(each)
        own = (self._prompts or {}).get(node.index, []) if prompts else [node]
        return [why for each in own for why in self._state.notes.get(f"fork {each.index}", ())[:1]]

    def views(self, nodes: Iterable[Node]) -> tuple[NodeView, ...]:
        return tuple(self.view(node) for node in nodes if node.start.kind in SHOWN)


def pending_input(state: RunState, gate: Node) -> PendingInput:
    question = question_of(gate)
    asker = (
        next(outer for outer in state.enclosing(gate) if outer.start.kind in SHOWN) if state.is_aside(gate) else None
    )
    return PendingInput(
        prompt_id=state.node_id(gate),
        name=gate.start.name,
        run_id=state.run_id,
        stage_id=state.node_id(asker) if asker else None,
        **attrs.asdict(question, recurse=False),
    )


def _result(state: RunState, codec: Codec | None) -> Any:
    try:
        return codec.decode(state.last.result) if codec else plain(state.last.result)
    except NotStorable:
        return plain(state.last.result)


def _messages(state: RunState) -> tuple[Json, ...]:
    from atomic.journal.mail import reports

    return tuple(reports(state))


def run_view(state: RunState, owner_pid: int | None, codec: Codec | None = None, nodes: Iterable[Node] = ()) -> RunView:
    created, last = state.created, state.last
    status = "crashed" if state.status == "running" and owner_pid is None else state.status
    inputs = plain(created.inputs)
    goal = next((text for name in ("objective", "prompt") if isinstance(text := inputs.get(name), str)), "")
    summary = state.notes.get("summary") or {}
    return RunView(
        run_id=created.run_id,
        name=created.name,
        status=status,
        resumable=not (state.final or finished_after(state, state.retry)),
        result=_result(state, codec),
        error=Error.of(last.error),
        awaiting_input=tuple(pending_input(state, gate) for gate in open_gates(state)),
        usage=state.usage,
        nodes=Graph(state).views(nodes),
        label=created.label,
        identity=created.label or one_line(goal) or created.run_id,
        key=created.key,
        origin=created.origin,
        session=created.session,
        project=created.project,
        cwd=created.cwd,
        inputs=inputs,
        started_at=created.at,
        ended_at=last.at if state.final or status == "failed" else None,
        elapsed=state.work.read(state.updated_at if owner_pid is None else time.time()),
        reason=last.reason,
        traceback=(last.error and last.error.traceback) or None,
        until=last.until,
        budget=state.budget,
        owner_pid=owner_pid,
        active_stages=tuple(n.start.name for n in state.nodes if n.status == "running" and n.start.kind == "stage"),
        summary=summary.get("text"),
        summarized_through=summary.get("through"),
        warnings=tuple(text for name, text in state.notes.items() if name.startswith("warning ")),
        worktrees=tuple(tree for tree in state.worktrees if os.path.isdir(tree["path"])),
        logs=tuple(line.text for line in list(state.logs.values())[-LOG_LINES:]),
        messages=_messages(state) if state.posts else (),
        is_plan="plan" in state.notes,
        forked_from=created.forked_from,
    )
