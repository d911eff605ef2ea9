"""Runs as people and programs see them."""

import os
from collections.abc import Iterable
from typing import Any

import attrs

from atomic.control.node_views import Error, Graph, NodeView, read_nodes
from atomic.journal.codec import Codec, as_json, plain
from atomic.journal.mail import reports
from atomic.journal.replay import finished_after
from atomic.journal.selectors import SHOWN, open_gates, question_of
from atomic.journal.state import Node, RunState
from atomic.journal.statuses import ENDED, RunStatus
from atomic.values import limits
from atomic.values.budget import Budget
from atomic.values.errors import AtomicError, NotStorable
from atomic.values.plurals import counted
from atomic.values.questions import APPROVALS, QuestionKind
from atomic.values.records import Json, milliseconds
from atomic.values.terminal import one_line
from atomic.values.usage import Usage


class RunIncomplete(AtomicError):
    """`unwrap` was called on a run that has no result."""


@attrs.frozen(kw_only=True)
class PendingInput:
    """A question that a run has asked. `Runtime.answer` takes its `prompt_id`."""

    prompt_id: str
    kind: QuestionKind
    message: str
    """The question itself."""
    choices: tuple[str, ...] | None
    """What a `select` offers."""
    name: str
    """The gate's name."""
    run_id: str
    initial: str | None = None
    """The text with which an answer begins."""
    details: Json = None
    """What the workflow gave to be shown beside the question."""
    stage_id: str | None = None
    """The stage or tool node that asks, if it is not the workflow's body."""


@attrs.frozen(kw_only=True)
class RunView:
    """A run as it was at one moment. It does not change as the run goes on."""

    run_id: str
    name: str
    """Its workflow's name."""
    status: RunStatus
    resumable: bool
    """Whether `resume` can go on with it."""
    result: Any = attrs.field(metadata={"json": {"write": as_json}})
    """The workflow's result, with its own type if this process has the workflow, and otherwise as JSON data."""
    error: Error | None
    """Why it failed or is blocked."""
    awaiting_input: tuple[PendingInput, ...]
    """The questions that wait for an answer."""
    usage: Usage
    """The tokens and the cost of its stages so far."""
    nodes: tuple[NodeView, ...] = attrs.field(default=(), metadata={"json": {"read": lambda data, _: read_nodes(data)}})
    """The run's steps, in the order in which they started. A list of runs leaves them out."""
    upcoming: tuple[NodeView, ...] = ()
    """A plan's nodes that have not started, of the kind `planned`. `status` and each frame of `observe` give all."""
    label: str | None = None
    title: str | None = None
    """The title of its plan, if it is one."""
    identity: str = ""
    """The label, or else its objective or prompt, or else its id."""
    key: str | None = None
    """The key that it was launched with."""
    origin: str | None = None
    """Who launched it: `user`, `agent` or `program`."""
    session: str | None = None
    """The chat that launched it."""
    project: str = ""
    """The project's path, or the name that its settings give it."""
    cwd: str = ""
    """The folder in which it started."""
    inputs: Json = None
    started_at: float = milliseconds()
    ended_at: float | None = milliseconds()
    elapsed: float = milliseconds("elapsedMs")
    """Seconds of work."""
    reason: str | None = None
    """The reason that the workflow gave to `ctx.exit`."""
    traceback: str | None = None
    """The workflow's own frames, if its code raised an error."""
    until: float | None = milliseconds()
    """When a block clears, or a wait ends, by itself."""
    login_backend: str | None = None
    """The provider, external agent or MCP server that the run is blocked on, for lack of a login."""
    budget: Budget | None = None
    """Its caps."""
    owner_pid: int | None = None
    """The process that has it now, if any."""
    owner_host: str | None = None
    """The machine of the process that has the run, if it is not this one."""
    active_stages: tuple[str, ...] = ()
    """The names of the stages that are at work."""
    stages_ended: int = 0
    stages_started: int = 0
    summary: str | None = None
    """A model's sentence on how far it has got."""
    summarized_through: float | None = milliseconds()
    """The time up to which the summary describes it."""
    warnings: tuple[str, ...] = ()
    """What a person should know, although it did not stop the run."""
    worktrees: tuple[Json, ...] = ()
    has_changes: bool = False
    """Whether its steps have changed files, which `diff` shows. The changes may have cancelled out."""
    logs: tuple[str, ...] = ()
    """The last lines of `ctx.log`."""
    messages: tuple[Json, ...] = ()
    """Intercom messages, with how far each has got."""
    is_plan: bool = False
    """Whether `show` and `revisions` apply to it."""
    code_hash: str | None = None
    """The version of its workflow's own source that it last ran on."""
    on_stored_code: bool = False
    """Whether it stayed on that version when it was last taken up, and not today's. One of its warnings says why."""
    forked_from: str | None = None
    """The run that it is a fork of."""
    forks: tuple[str, ...] = ()
    """The runs that were forked from it. They are given only where one run is asked for."""
    version: int = 0
    """How many events the run has. `lifecycle` takes it as `since`, to give all that comes after this view."""

    def unwrap(self) -> Any:
        """Return the result of a run that completed or was skipped.

        Raises:
            RunIncomplete: The run has any other status. Its `code` is that of the run's error, or else the status.
        """
        if self.status in ("completed", "skipped"):
            return self.result
        why = f": {self.error.message}" if self.error else "."
        error = RunIncomplete(f"Run {self.run_id[:8]} is {self.status}{why}")
        error.code = self.error.code if self.error else self.status
        if self.traceback:
            error.add_note(self.traceback)
        raise error

    @property
    def progress(self) -> str:
        """How many stages have ended, such as `2/3 stages`. It is empty if none has started."""
        if not self.stages_started:
            return ""
        return f"{self.stages_ended:,}/{counted(self.stages_started, 'stage')}"

    @property
    def next_step(self) -> str | None:
        """The command that continues the run, or `None` if it needs none or cannot go on."""
        run = self.run_id[:8]
        if self.awaiting_input:
            question = self.awaiting_input[0]
            value = "yes" if question.kind in APPROVALS else "VALUE"
            # The id belongs to this question alone, so the command cannot answer the next if it is sent twice.
            command = f"atomic answer {run} {value} --prompt {question.prompt_id}"
            return command if self.owner_pid else f"{command} --resume"
        stopped = self.status == "paused" or not self.owner_pid
        return f"atomic resume {run}" if self.resumable and stopped else None


def pending_input(state: RunState, gate: Node) -> PendingInput:
    """Return the question that a gate asks."""
    question = question_of(gate)
    asker = None
    if state.is_inner_gate(gate):
        asker = next(outer for outer in state.enclosing(gate) if outer.start.kind in SHOWN)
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


def _goal(inputs: Json) -> str:
    """Return the input that says what the run is for, or nothing if it has none."""
    for name in ("objective", "prompt"):
        if isinstance(inputs.get(name), str):
            return one_line(inputs[name])
    return ""


def run_view(
    state: RunState,
    owner_pid: int | None,
    codec: Codec | None = None,
    nodes: Iterable[Node] = (),
    *,
    now: float | None = None,
) -> RunView:
    """Return the view of a run, with these of its nodes.

    Args:
        owner_pid: The process that has the run. A running run with none has crashed.
        codec: Gives the result its own type.
        now: The time of day, up to which an owned run's work is counted. The default is that of its last event.
    """
    created = state.created
    last = state.last
    status = "crashed" if state.status == "running" and owner_pid is None else state.status
    if owner_pid is None or now is None:
        now = state.updated_at
    inputs = plain(created.inputs)
    stages = [node for node in state.nodes if node.start.kind == "stage"]
    title = None
    if state.plan:
        from atomic.control.plan_views import plan_title  # Most runs are no plans.

        title = plan_title(state.plan)
    return RunView(
        run_id=created.run_id,
        name=created.name,
        status=status,
        resumable=not (state.final or finished_after(state, state.retry)),
        result=_result(state, codec),
        error=Error.of(last.error),
        awaiting_input=tuple(pending_input(state, gate) for gate in open_gates(state)),
        usage=state.usage,
        nodes=Graph(state, owned=owner_pid is not None).views(nodes),
        label=created.label,
        title=title,
        identity=created.label or _goal(inputs) or created.run_id,
        key=created.key,
        origin=created.origin,
        session=created.session,
        project=created.project,
        cwd=created.cwd,
        inputs=inputs,
        started_at=created.at,
        ended_at=last.at if state.final or status == "failed" else None,
        elapsed=state.work.read(now),
        reason=last.reason,
        traceback=last.error.traceback if last.error and last.error.traceback else None,
        until=last.until,
        login_backend=last.error.backend if last.error else None,
        budget=state.budget,
        owner_pid=owner_pid,
        active_stages=tuple(node.start.name for node in stages if node.status == "running"),
        stages_ended=sum(node.status in ENDED for node in stages),
        stages_started=len(stages),
        summary=state.summary.text if state.summary else None,
        summarized_through=state.summary.through if state.summary else None,
        warnings=tuple(state.warnings.values()),
        worktrees=tuple(
            {"path": tree.path, "branch": tree.branch, "temporary": tree.temporary}
            for tree in state.files.worktrees.values()
            if os.path.isdir(tree.path)
        ),
        has_changes=any(event.steps and event.change.files for event in state.files.changes),
        logs=tuple(line.text for line in list(state.logs.values())[-limits.LOG_LINES_SHOWN :]),
        messages=tuple(reports(state)) if state.posts else (),
        is_plan=state.plan is not None,
        code_hash=state.code.current.hash if state.code.current else None,
        on_stored_code=state.code.kept,
        forked_from=created.forked_from,
        version=state.version,
    )
