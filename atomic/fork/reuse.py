"""The steps of a fork. One that is unchanged takes its result from the source run, and any other runs.

Each verdict is in the same commit as its step's start, so a fork that is killed goes on as it would have.
"""

import contextlib
import heapq
import itertools
import math
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import trio

from atomic.actors.branch import Branch
from atomic.actors.gate import Gate
from atomic.actors.journal_writer import RunLog, read_state
from atomic.actors.parts import RunParts
from atomic.actors.prompt import PromptStep
from atomic.actors.step import KnownResult, Step, Supplied
from atomic.actors.tool import ToolNode
from atomic.fork.fingerprints import UNKNOWN, likely_writes, may_write
from atomic.fork.inheritance import Inheritance
from atomic.fork.lineage import NOT_PRESENT, Lineage, may_have_made
from atomic.journal.codec import plain
from atomic.journal.events import Warned
from atomic.journal.fork_events import LostFile, ReuseDecided, Verdict
from atomic.journal.replay import Key
from atomic.journal.state import Node, RunState
from atomic.values.errors import WorkflowRunStorageError
from atomic.values.records import Json
from atomic.workspace.recent_files import stamp_of

_ASKED = {"tool": "its arguments", "gate": "its question"}


def read_lineage(log: RunLog) -> Lineage:
    """A source that cannot be read has no steps."""
    created = log.state.created
    try:
        source = read_state(log.store, str(created.forked_from))
    except WorkflowRunStorageError:
        source = RunState.begin(created)
    assert log.state.fork_plan
    return Lineage(log.state, source, log.state.fork_plan)


class Reuse:
    """The `ResultSource` of a fork. A step's twin is the step of the source run that has its key."""

    def __init__(self, parts: RunParts, lineage: Lineage, inheritance: type[Inheritance] = Inheritance) -> None:
        self._recorder = parts.recorder
        self._supervisor = parts.supervisor
        self._turns = parts.turns
        self._state = parts.recorder.state
        self._lineage = lineage
        self._source = lineage.source
        self._plan = lineage.plan
        wanted = self._state.created.forked_from
        if wanted not in (None, self._source.run_id):
            warning = f"Run {wanted} is deleted or damaged, so nothing more is reused."
            self._recorder.record(Warned(self._recorder.clock(), "fork", warning))
        self._inheritance = inheritance(parts.recorder, parts.services, parts.activity, self._source)
        self._queue: list[tuple[float, int, trio.Event, trio.Event]] = []
        self._arrivals = itertools.count()
        self._releasing = False

    def supply_value(self, branch: Branch, key: Key, make: Callable[[], Json]) -> Callable[[], Json]:
        """`ctx.now` and `ctx.uuid` keep their values until something before them changes."""
        twin = self.unchanged_twin(branch, key)
        if twin and (outcome := twin.outcome):
            return lambda: outcome.value
        return make

    def unchanged_twin(self, branch: Branch, key: Key) -> Node | None:
        twin = self._lineage.twins.get(key)
        return None if self._lineage.changed_before(branch.tail.steps, branch.frame.node) else twin

    async def supply(self, step: Step, key: Key, hashed: str) -> Supplied:
        """Return the twin's result if the step can reuse it, and in any case the verdict to record with its start."""
        twin = self._lineage.twins.get(key)
        why = self._difference(step, twin, hashed) if twin else "it is new"
        if twin is None or why:
            async with self._in_order(math.inf):
                return self._with_verdict(Verdict(why))
        async with self._in_order(twin.settled if twin.outcome else math.inf):
            return await self._supply_unchanged(step, twin)

    def _difference(self, step: Step, twin: Node, hashed: str) -> str | None:
        lineage, branch = self._lineage, step.branch
        if why := lineage.ruled_out(twin):
            return why
        if twin.start.digest != hashed:
            if not (isinstance(step, PromptStep) and self._inheritance.differs_only_in_folder(step, twin)):
                return f"{_ASKED.get(twin.start.kind, 'its prompt or schema')} changed"
            if not self._inheritance.was_done_at_once(twin):
                return "its conversation names the files of another run"
        if why := lineage.other_ancestors(branch.tail.steps, branch.frame.node, twin):
            return why
        if isinstance(step, PromptStep):
            return self._inheritance.difference(step, twin, lineage)
        if UNKNOWN in (step.recipe, twin.start.recipe):
            return "it uses a value that cannot be compared"
        return "its code, options or captured values changed" if step.recipe != twin.start.recipe else None

    async def _supply_unchanged(self, step: Step, twin: Node) -> Supplied:
        """Decide on a step that asks what its twin did, after the same steps."""
        outcome = twin.outcome
        if isinstance(step, Gate):
            reply = self._plan.replies.get(twin.index)
            answer = None if reply is None else KnownResult(reply, actor=self._plan.actor)
            return self._with_verdict(Verdict("a question is always asked again", alike="if same"), answer)
        if isinstance(step, ToolNode) and self._makes_worktree(step, twin):
            return self._with_verdict(Verdict("a fork has worktrees of its own", alike="yes"))
        if outcome is None:
            carry = await self._inheritance.unfinished(step, twin) if isinstance(step, PromptStep) else None
            return self._with_verdict(Verdict("it had not finished"), carry=carry)
        if why := self._missing_files(twin):
            return self._with_verdict(Verdict(why, alike="if same" if isinstance(step, ToolNode) else "no"))
        if not isinstance(step, PromptStep):
            if twin.start.kind not in ("tool", "timer"):
                return self._with_verdict(Verdict("a message is not delivered twice", alike="if same"))
            return self._with_verdict(Verdict(None, alike="yes"), KnownResult(outcome.value, outcome.error))
        if why := await self._inheritance.obstacle(step, twin):
            return self._with_verdict(Verdict(why))
        value, carry = await self._inheritance.finished(step, twin)
        return self._with_verdict(Verdict(None, alike="yes"), KnownResult(value, outcome.error), carry)

    def _missing_files(self, twin: Node) -> str | None:
        """Why the step must run for the sake of its files. One that an earlier step has brought back is no reason."""
        plan, recipe, is_tool = self._plan, twin.start.recipe, twin.start.kind == "tool"
        unsure = plan.unsure_after is not None and twin.settled > plan.unsure_after
        if is_tool and ((unsure and likely_writes(recipe)) or (may_write(recipe) and self._has_own_worktree())):
            return NOT_PRESENT
        rewound = plan.files_through is not None  # Its stages' changes are there already, and would be made twice.
        for file in plan.lost if is_tool or not rewound else ():
            if may_have_made(self._source, twin, file) and not self._is_back(file):
                return file.why
        return None

    def _is_back(self, file: LostFile) -> bool:
        return bool(file.stamp) and stamp_of(Path(self._state.created.cwd, file.path)) == file.stamp

    def _has_own_worktree(self) -> bool:
        """One that a step has made afresh, and so holds nothing of what the source's tools did."""
        state = self._state
        return any(not Path(state.created.cwd).is_relative_to(tree.path) for tree in state.files.worktrees.values())

    def _makes_worktree(self, step: ToolNode, twin: Node) -> bool:
        if not (twin.outcome and getattr(step.function, "__module__", "").startswith("atomic.authoring.")):
            return False
        made = plain(twin.outcome.value)
        return str(made.get("path") if isinstance(made, dict) else made) in self._source.files.worktrees

    def _with_verdict(
        self, verdict: Verdict, result: KnownResult | None = None, carry: Callable[[int], None] | None = None
    ) -> Supplied:
        def record_with_start(index: int) -> None:
            self._recorder.record(ReuseDecided(self._recorder.clock(), index, verdict))
            if carry:
                carry(index)

        return Supplied(result, record_with_start)

    @contextlib.asynccontextmanager
    async def _in_order(self, position: float) -> AsyncIterator[None]:
        """Results come in the source's order, and steps that must run come last.

        So a list that branches fill is the same, the same branch wins a race and the losers start nothing, and files
        are looked at before new work changes them.
        """
        go, done = trio.Event(), trio.Event()
        heapq.heappush(self._queue, (position, next(self._arrivals), go, done))
        if not self._releasing:
            self._releasing = True
            self._supervisor.start(self._release)
        try:
            self._turns.leave()
            await go.wait()
            yield
        finally:
            done.set()

    async def _release(self) -> None:
        """Let the queued steps go one at a time, each once the body has taken every result that there is."""
        recorder = self._recorder
        while self._queue and not (recorder.stopping or recorder.log.failure):
            if self._turns.busy():
                await trio.lowlevel.checkpoint()
            elif recorder.uncommitted.results:
                await recorder.log.watched.changed()
            else:
                *_, go, done = heapq.heappop(self._queue)
                go.set()
                await done.wait()
        self._releasing = False
