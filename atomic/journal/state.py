"""The fold: the one function that turns events into the state of a run."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from typing import Literal

import attrs
import msgspec

from atomic.journal import cleanup, events
from atomic.journal.changes import CHECKOUT
from atomic.journal.chats import SessionInfo
from atomic.journal.code_events import BlockAmended, CodeChosen, CodeEvent, CodeKept, CodeState, StepReplaced
from atomic.journal.file_events import FileEvent, FileState, WorktreeOpened
from atomic.journal.folders import PROJECT, Folders
from atomic.journal.fork_events import ChangeReused, ForkPlan, ForkPlanned, ReuseDecided, ReuseVerdict
from atomic.journal.plan_events import PlanBegun, PlanEvent, PlanState
from atomic.journal.spending import CHATS, OUTSIDE_STAGES, UNKNOWN_MODEL, Expense, Expenses
from atomic.journal.statuses import TRANSITIONS, RunStatus, StepStatus
from atomic.journal.step_data import StepDetails
from atomic.values.budget import Budget, layered
from atomic.values.usage import NO_USAGE, Usage

UNFINISHED: tuple[StepStatus, ...] = ("running", "waiting", "paused", "blocked")
WAITS = ("gate", "timer")
"""The kinds of step that need no process."""

REFUSED = "refused"
"""The kind of the warning that says why a run could not be taken up. It ends when the run is."""

_NO_DETAILS: StepDetails = {}


def key_of_received(result: events.StepFinished) -> str:
    """Return the key of the message that is the result of a `ctx.receive`."""
    return f"{result.value['sender']} {result.value['id']}"


class Clock(msgspec.Struct):
    """Seconds that count only while it runs."""

    banked: float = 0.0
    since: float | None = None

    def read(self, now: float) -> float:
        """Return the seconds that it has counted by this time of day."""
        return self.banked if self.since is None else self.banked + max(0.0, now - self.since)

    def set(self, now: float, running: bool) -> None:
        """Start or stop the clock at this time of day."""
        self.banked = self.read(now)
        self.since = now if running else None


@attrs.define
class Node:
    """A step. `opened` and `settled` are the positions in the journal of its start and its result."""

    index: int
    start: events.StepStarted
    parents: tuple[int, ...]
    status: StepStatus
    opened: int
    version: int
    """The position in the journal of its latest change."""
    began: float
    """What the clock that its kind of step goes by read when it began."""
    details: StepDetails
    settled: int = 0
    outcome: events.StepFinished | None = None
    error: events.RecordedError | None = None
    """Its last error, which outlasts the outcome when resume tries the step again."""
    attempts: int = 1
    resets: int = 0
    """How many times a resume has taken its failure back."""
    superseded: bool = False
    """Whether an edit replaced it, or it cleaned up after an outage that is past. Replay and forks leave it out."""
    repeat: int = 0
    """How many superseded steps had its key before it."""
    ended_at: float | None = None
    idle: float = 0.0
    """Seconds since its start for which it was stopped, or had lost its process."""
    usage: Usage = NO_USAGE
    model: str | None = None
    inbox: tuple[events.Steered, ...] = ()
    inner_gates: tuple[int, ...] = ()
    """The gates that it opened itself. They close when it ends."""
    path: tuple[tuple[str, str], ...] = attrs.field(default=(), eq=False)
    """Its Intercom path, once that has been worked out."""


class RunState(msgspec.Struct):
    """Everything that a run's events say of it. Only `apply` changes it."""

    created: events.RunCreated
    last: events.RunChanged
    """The latest change of status, with its result or error."""
    updated_at: float
    folders: Folders
    """Where its project, its own folder and its worktrees are now."""
    code: CodeState
    former_folders: tuple[tuple[int, Folders], ...] = ()
    """For each move of a folder, its position in the journal, and where all of them had been until then."""
    version: int = 1
    """How many events it has folded."""
    nodes: list[Node] = msgspec.field(default_factory=list)
    usage: Usage = NO_USAGE
    expenses: Expenses = msgspec.field(default_factory=Expenses)
    """What it has spent, by stage, model and hour. A chat has these too."""
    budget: Budget | None = None
    chosen: Budget | None = None
    """The caps that the operator set, which outlast an edit of the workflow's own."""
    retry: tuple[int, ...] = ()
    """The failed steps that the next resume tries again."""
    repeats: dict[tuple[str, str, str, int], int] = msgspec.field(default_factory=dict)
    """For the key of each superseded step, how many such steps have had it."""
    last_resume: int = 0
    """The position in the journal at which a process last took the run up again, and so replayed it."""
    warnings: dict[tuple[str, str], str] = msgspec.field(default_factory=dict)
    """Their texts, by kind and subject."""
    models: tuple[str, ...] | None = None
    moved_source: str | None = None
    summary: events.Summarized | None = None
    wrap_ups: dict[tuple[str, float], str | None] = msgspec.field(default_factory=dict)
    """What an agent said at each cap, by the cap's dimension and size."""
    crashes: events.CrashesCounted | None = None
    chat_info: SessionInfo | None = None
    stage_setups: dict[int, events.StageSetup] = msgspec.field(default_factory=dict)
    withdrawn: frozenset[str] = frozenset()
    """The ids of the steering messages that were taken back."""
    kept_replies: dict[str, events.Posted] = msgspec.field(default_factory=dict)
    """By their questions' keys."""
    fork_plan: ForkPlan | None = None
    verdicts: dict[int, ReuseVerdict] = msgspec.field(default_factory=dict)
    """In a fork, for each step that is no block, whether it was reused."""
    reused_changes: dict[int, int] = msgspec.field(default_factory=dict)
    """In a fork, for the position of each change of the source that it has reused, the position among its own."""
    files: FileState = msgspec.field(default_factory=FileState)
    plan: PlanState | None = None
    """Only the run of a TOML plan has one."""
    logs: dict[str, events.Logged] = msgspec.field(default_factory=dict)
    posts: dict[str, events.Posted] = msgspec.field(default_factory=dict)
    unread: dict[str, events.Posted] = msgspec.field(default_factory=dict)
    receipts: dict[str, dict[int, Literal["delivered", "answered"]]] = msgspec.field(default_factory=dict)
    """For each message that has reached a step, which steps."""
    work: Clock = msgspec.field(default_factory=Clock)
    """Runs while the run does. Budgets read it."""
    work_and_waits: Clock = msgspec.field(default_factory=Clock)
    """Also runs while the run waits. `ctx.timeout` reads it. Like `work`, it leaves out the time lost to a crash."""
    unpaused: Clock = msgspec.field(default_factory=Clock)
    """Also runs while the run lacks a process, since a person can answer then. The timeout of a gate reads it."""

    @classmethod
    def begin(cls, created: events.RunCreated) -> "RunState":
        """Return the state of a run that has only its first event."""
        folders = Folders({PROJECT: created.root or created.project, CHECKOUT: created.cwd})
        return cls(created, events.RunChanged(created.at, "pending"), created.at, folders, CodeState(created.code))

    @property
    def run_id(self) -> str:
        """The run's id."""
        return self.created.run_id

    @property
    def status(self) -> RunStatus:
        """The recorded status. A run whose process has died still has `running`."""
        return self.last.status

    @property
    def final(self) -> bool:
        """Whether the run has ended for good."""
        return not TRANSITIONS[self.status] or self.last.action == "exit"

    @property
    def root(self) -> str:
        """The folder of its project, in the checkout where the run is now."""
        return self.folders.paths[PROJECT]

    @property
    def source(self) -> str | None:
        """The file that defines the workflow, in the checkout where the run is now."""
        return self.moved_source or self.created.source

    @property
    def group(self) -> str | None:
        """The journal's name for the group of runs with which it takes turns, if it has one."""
        trigger = self.created.trigger
        if trigger is None or trigger.group is None:
            return None
        return hashlib.sha256(ascii((self.created.project, trigger.group)).encode()).hexdigest()

    @property
    def needs_trust(self) -> bool:
        """Whether its workflow was found only because its project was trusted. Where that is unknown, it may be."""
        code = self.code.current
        if code and not code.imported:
            return code.needs_trust
        return (self.source or "").startswith(f"{self.root}/.atomic/")

    def folders_at(self, position: int) -> Folders:
        """Return where the run's folders were at this position in the journal."""
        return next((folders for moved, folders in self.former_folders if position < moved), self.folders)

    def node_id(self, node: Node) -> str:
        """Return a step's id, which is the same on every attempt and different in every run."""
        start = node.start
        key = f"{self.created.run_id} {start.kind} {start.occurrence} {start.name!r} {start.branch}"
        if node.repeat:
            key = f"{node.repeat} {key}"
        return f"{start.kind}:{hashlib.blake2b(key.encode(), digest_size=8).hexdigest()}"

    def enclosing(self, node: Node) -> Iterator[Node]:
        """Yield the stages and nested workflows around a step, nearest first."""
        while node.start.within is not None:
            node = self.nodes[node.start.within]
            yield node

    def is_inner_gate(self, node: Node) -> bool:
        """Return whether the node is a gate that another step opened, so that the body never sees its answer."""
        start = node.start
        return start.kind == "gate" and start.within is not None and self.nodes[start.within].start.kind != "workflow"

    def time_left(self, node: Node, now: float) -> float:
        """Return the seconds until a gate, a timer or a `ctx.timeout` block runs out. No other step ever does."""
        if node.start.kind == "timer":
            return max(0.0, node.details.get("until", math.inf) - now)
        seconds = node.details.get("timeout")
        if seconds is None:
            return math.inf
        return node.began + seconds - self._clock_of(node.start).read(now)

    def open_waits(self, kind: str) -> list[Node]:
        """Return the gates or the timers that are waiting."""
        return [node for node in self.nodes if node.status == "waiting" and node.start.kind == kind]

    def apply(self, event: events.Event) -> None:
        """Fold the run's next event into this state. Raises `ValueError` or `LookupError` if it cannot be next."""
        self.version += 1
        # Nearly every event is one of the first two, which `match` would be several times slower to recognise.
        if type(event) is events.StepStarted:
            self._start(event)
        elif type(event) is events.StepFinished:
            self._finish(self.nodes[event.step], event)
        else:
            self._apply_other(event)
        self.updated_at = event.at

    def _apply_other(self, event: events.Event) -> None:
        match event:
            case ReuseDecided():  # A fork has one for each step, so it comes first.
                self.verdicts[event.step] = event.verdict
            case events.StepRestarted():
                self._restart(self.nodes[event.step], event)
            case events.StepMarked():
                self._mark(self.nodes[event.step], event.status, event.at)
            case events.Spent():
                self._spend(event)
            case events.Steered():
                self.nodes[event.step].inbox += (event,)
            case events.RunChanged():
                self._change(event)
            case events.Posted():
                self.posts[event.key] = self.unread[event.key] = event
            case events.Received():
                self._receive(event.key, event.step, answered=event.answered)
            case events.RunCreated():
                raise ValueError("the run is created twice")
            case _:
                self._apply_fact(event)

    def _apply_fact(self, event: events.Event) -> None:
        match event:
            case events.Warned():
                self.warnings[event.kind, event.subject] = event.text
            case events.Logged():
                self.logs[event.key] = event
            case events.BudgetChanged():
                self.budget = layered(event.budget, self.budget)
                self.chosen = layered(event.budget, self.chosen)
            case events.ModelsListed():
                self.models = event.models
            case events.RunMoved():
                self._move(event.project, event.root, event.cwd)
            case events.SourceMoved():
                self.moved_source = event.path
            case events.Summarized():
                self.summary = event
            case events.WrappedUp():
                self.wrap_ups[event.dimension, event.cap] = event.summary
            case events.CrashesCounted():
                self.crashes = event
            case events.ChatDescribed():
                self._describe_chat(event)
            case events.StageConfigured():
                self.stage_setups[event.step] = event.setup
            case events.SteerWithdrawn():
                self.withdrawn |= {event.id}
            case events.ReplyKept():
                self.kept_replies[event.question] = event.reply
            case ForkPlanned():
                self.fork_plan = event.plan
            case ChangeReused():
                self._reuse_change(event)
            case _ if isinstance(event, CodeEvent):
                self._apply_edit(event)
            case PlanBegun() if self.plan is None:
                self.plan = PlanState(event)
            case WorktreeOpened():
                self._open_worktree(event)
            case _ if isinstance(event, FileEvent):
                self.files.apply(event)
            case _ if self.plan and isinstance(event, PlanEvent):
                self.plan.apply(event)
            case _:
                raise ValueError("its plan has not begun")

    def _apply_edit(self, event: CodeEvent) -> None:
        match event:
            case StepReplaced():
                self._replace(self.nodes[event.step], event.at)
            case BlockAmended():
                node = self.nodes[event.step]
                node.start = msgspec.structs.replace(node.start, digest=event.digest, asked=event.asked)
                node.details = event.details or _NO_DETAILS
                node.version = self.version
            case _:
                self.code.apply(event, len(self.files.changes))
        if isinstance(event, CodeKept):
            self.warnings["code", ""] = event.text
        elif isinstance(event, CodeChosen):
            self.warnings.pop(("code", ""), None)

    def _replace(self, node: Node, at: float) -> None:
        """Close a step whose request has changed, with its questions, and leave its key to a new step."""
        self.code.replaced[self._supersede(node)] = node.index
        for index in (node.index, *node.inner_gates):
            if self.nodes[index].outcome is None:
                self._mark(self.nodes[index], "cancelled", at)
        if self.plan and node.start.kind == "prompt":
            self.plan.handed_in.pop((node.start.name, node.start.occurrence + 1), None)

    def _supersede(self, node: Node) -> tuple[str, str, str, int]:
        """Leave a step out of replay from now on, and return its key."""
        start = node.start
        key = (start.branch, start.kind, start.name, start.occurrence)
        node.superseded = True
        self.repeats[key] = node.repeat + 1
        return key

    def _move(self, project: str, root: str, cwd: str) -> None:
        self.created = msgspec.structs.replace(self.created, project=project, root=root, cwd=cwd)
        former = self.folders
        self._place({PROJECT: root, CHECKOUT: cwd})
        for path, tree in self.files.worktrees.items():
            self.files.worktrees[path] = msgspec.structs.replace(tree, repo=former.carry(tree.repo, self.folders))

    def _open_worktree(self, event: WorktreeOpened) -> None:
        if event.name != CHECKOUT:
            self._place({event.name: event.path})
        elif former := self.files.worktree_named(CHECKOUT):  # The run's own folder may be deeper than its top.
            self._move(self.created.project, self.root, self.created.cwd.replace(former.path, event.path, 1))
        self.files.apply(event)

    def _reuse_change(self, event: ChangeReused) -> None:
        changes = self.files.changes
        position = self.reused_changes.setdefault(event.original, len(changes) - 1)
        change = changes[position]
        if event.step not in change.steps:
            changes[position] = msgspec.structs.replace(change, steps=(*change.steps, event.step))

    def _place(self, paths: dict[str, str]) -> None:
        """Note where these folders are from now on."""
        if any(self.folders.paths.get(name, path) != path for name, path in paths.items()):
            self.former_folders += ((self.version, self.folders),)
        self.folders = self.folders.with_paths(paths)

    def _receive(self, key: str, step: int, *, answered: bool) -> None:
        receipts = self.receipts.setdefault(key, {})
        receipts[step] = "answered" if answered else receipts.get(step, "delivered")
        self.unread.pop(key, None)

    def _clock_of(self, start: events.StepStarted) -> Clock:
        if start.kind == "gate":
            return self.unpaused
        if start.kind == "timeout":
            return self.work_and_waits
        return self.work

    def _start(self, event: events.StepStarted) -> None:
        parents = event.parents if event.sibling is None else self.nodes[event.sibling].parents
        status: StepStatus = "waiting" if event.kind in WAITS else "running"
        began = self._clock_of(event).read(event.at)
        details = event.details or _NO_DETAILS
        # The arguments are positional because this runs for every step of every history that is read.
        node = Node(len(self.nodes), event, parents, status, self.version, self.version, began, details)
        if self.repeats:
            key = (event.branch, event.kind, event.name, event.occurrence)
            node.repeat = self.repeats.get(key, 0)
            if key in self.code.replaced:
                predecessor = self.code.predecessors[node.index] = self.code.replaced.pop(key)
                node.inbox = self.nodes[predecessor].inbox  # Its new conversation has yet to hear what the old did.
        self.nodes.append(node)
        if event.within is not None:
            self._wake_enclosing(node, event.at)
            if self.is_inner_gate(node):
                self.nodes[event.within].inner_gates += (node.index,)

    def _finish(self, node: Node, event: events.StepFinished) -> None:
        node.outcome = event
        node.error = event.error
        node.settled = self.version
        if event.error is None:
            self._mark(node, "completed", event.at)
            if "receive" in node.details and self.posts:
                self._receive(key_of_received(event), node.index, answered=False)
        else:
            self._mark(node, "cancelled" if event.error.code == "cancelled" else "failed", event.at)

    def _restart(self, node: Node, event: events.StepRestarted) -> None:
        node.attempts += 1
        node.error = None
        node.details = event.details or node.details
        self._mark(node, "waiting" if node.start.kind in WAITS else "running", event.at)
        self._wake_enclosing(node, event.at)

    def _wake_enclosing(self, node: Node, at: float) -> None:
        for outer in self.enclosing(node):
            if outer.start.block and outer.status != "running":
                self._mark(outer, "running", at)

    def _mark(self, node: Node, status: StepStatus, at: float) -> None:
        if node.ended_at:
            node.idle += max(0.0, at - node.ended_at)
        node.status = status
        node.version = self.version
        node.ended_at = None if status in ("running", "waiting") else at
        if node.inner_gates and status not in UNFINISHED and node.start.kind != "tool":
            for index in node.inner_gates:
                if self.nodes[index].status == "waiting":
                    self._mark(self.nodes[index], "cancelled", at)

    def _spend(self, event: events.Spent) -> None:
        self.usage += event.usage
        if event.step is None:
            self._add_expense(self.created.name, OUTSIDE_STAGES, event.model, event.at, event.usage)
            return
        step = self.nodes[event.step]
        self._add_expense(self.created.name, step.start.name, event.model or step.model, event.at, event.usage)
        for node in (step, *self.enclosing(step)):
            if node.start.kind != "workflow":
                node.model = event.model or node.model
            node.usage += event.usage
            node.version = self.version

    def _describe_chat(self, event: events.ChatDescribed) -> None:
        if self.chat_info:  # What a chat has spent by its first description, it spent in the original that it copies.
            added = event.info.usage - self.chat_info.usage
            self._add_expense(CHATS, CHATS, event.model or event.info.model, event.at, added)
        self.chat_info = event.info

    def _add_expense(self, workflow: str, stage: str, model: str | None, at: float, usage: Usage) -> None:
        if usage != NO_USAGE:
            self.expenses.add(Expense(workflow, stage, model or UNKNOWN_MODEL, at, usage))

    def _change(self, event: events.RunChanged) -> None:
        if self.final or event.status not in TRANSITIONS[self.status]:
            raise ValueError(f"a {self.status} run cannot become {event.status}")
        taken_up = event.action in ("start", "resume")
        if taken_up or (event.action == "unpause" and self.status == "paused"):
            self._skip_idle_time(event.at)
        if taken_up:
            self._reset_failed_steps(event.at)
            self.warnings.pop((REFUSED, ""), None)
        if event.action == "resume":
            self.last_resume = self.version
        if event.moved_to:
            project, cwd = event.moved_to
            self._move(project, project, cwd)
        self.last = event
        if taken_up or event.budget:
            self.budget = event.budget
            self.chosen = event.chosen
        self.retry += event.retry
        self.work.set(event.at, event.status == "running")
        self.work_and_waits.set(event.at, event.status in ("running", "waiting"))
        self.unpaused.set(event.at, event.status in ("running", "waiting", "pending"))
        if self.final or event.action in ("quit", "release") or event.status in ("failed", "blocked"):
            self._interrupt(event)

    def _skip_idle_time(self, now: float) -> None:
        """Count no work since the last event. A run that is still recorded as running has crashed after that event."""
        if self.status == "running":
            self.work.set(self.updated_at, False)
            self.work_and_waits.set(self.updated_at, False)
        for node in self.nodes:
            if node.status == "running":
                node.idle += max(0.0, now - self.updated_at)
                node.version = self.version

    def _supersede_cleanup(self, at: float) -> None:
        steps = cleanup.cleanup_after_outages(self.nodes, self.retry)
        for node in steps:
            self._supersede(node)
        if notice := cleanup.notice_of(steps):
            outages = cleanup.outages_among(self.nodes, self.retry)
            for index in cleanup.stages_cut_off(self.nodes, outages):
                self.nodes[index].inbox += (events.Steered(at, index, f"cleanup-{self.version}", notice),)

    def _reset_failed_steps(self, at: float) -> None:
        self._supersede_cleanup(at)
        for index in self.retry:
            node = self.nodes[index]
            node.outcome = None
            node.resets += 1
            if node.start.kind in ("gate", "timeout"):
                node.began = self._clock_of(node.start).read(at)
            self._mark(node, "pending", at)
        self.retry = ()

    def _interrupt(self, event: events.RunChanged) -> None:
        """Mark the steps of a run that no process has now. Its gates and timers stay open while it can go on."""
        for node in self.nodes:
            if node.status not in UNFINISHED:
                continue
            if self.final or node.start.kind == "tool":
                self._mark(node, "cancelled", event.at)
            elif node.status == "running":
                self._mark(node, "waiting" if event.status == "waiting" else "paused", event.at)


def fold(history: Iterable[events.Event]) -> RunState:
    """Return the state that these events give. Raises `ValueError` or `LookupError` if no run could have them."""
    remaining = iter(history)
    first = next(remaining, None)
    if not isinstance(first, events.RunCreated):
        raise ValueError("its first event is missing")
    state = RunState.begin(first)
    for event in remaining:
        state.apply(event)
    return state
