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
from atomic.fork.lineage import NOT_PRESENT, Lineage, may_have_made
from atomic.fork.prompt_reuse import PromptReuse, WriteCopy
from atomic.journal.codec import plain
from atomic.journal.events import Warned
from atomic.journal.fork_events import LostFile, ReuseDecided, ReuseVerdict
from atomic.journal.replay import Key
from atomic.journal.state import Node, RunState
from atomic.values.errors import WorkflowRunStorageError
from atomic.values.records import Json
from atomic.workspace.recent_files import stamp_of

_ASKED = {"tool": "its arguments", "gate": "its question"}
"""What a verdict calls the request of each kind of step, other than a prompt."""


def read_lineage(log: RunLog) -> Lineage:
    """Read a fork's source run, and return their relation. A source that cannot be read counts as having no steps."""
    created = log.state.created
    try:
        source = read_state(log.store, str(created.forked_from))
    except WorkflowRunStorageError:
        source = RunState.begin(created)
    assert log.state.fork_plan
    return Lineage(log.state, source, log.state.fork_plan)


class Reuse:
    """The `ResultSource` of a fork. A step's *twin* is the step of the source run that has the same key."""

    def __init__(self, parts: RunParts, lineage: Lineage, prompt_reuse: type[PromptReuse] = PromptReuse) -> None:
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
        self._prompts = prompt_reuse(parts.recorder, parts.services, parts.activity, self._source)
        self._queue: list[tuple[float, int, trio.Event, trio.Event]] = []
        self._arrivals = itertools.count()
        self._releasing = False

    def supply_value(self, branch: Branch, key: Key, make: Callable[[], Json]) -> Callable[[], Json]:
        """Let `ctx.now` and `ctx.uuid` keep their twins' values, until something before them changes."""
        twin = self.unchanged_twin(branch, key)
        if twin is None or twin.outcome is None:
            return make
        value = twin.outcome.value
        return lambda: value

    def unchanged_twin(self, branch: Branch, key: Key) -> Node | None:
        """Return the twin of the step with this key, unless something that comes before it has changed."""
        if self._lineage.changed_before(branch.tail.steps, branch.frame.node):
            return None
        return self._lineage.twins.get(key)

    async def supply(self, step: Step, key: Key, hashed: str) -> Supplied:
        """Return the twin's result if the step can reuse it, and in any case the verdict to record with its start."""
        twin = self._lineage.twins.get(key)
        why = self._difference(step, twin, hashed) if twin else "it is new"
        if twin is None or why:
            async with self._in_order(math.inf):
                return self._with_verdict(ReuseVerdict(why))
        async with self._in_order(twin.settled if twin.outcome else math.inf):
            return await self._supply_unchanged(step, twin)

    def _difference(self, step: Step, twin: Node, hashed: str) -> str | None:
        """Return why a step does not count as the same as its twin, or `None` if it does."""
        lineage = self._lineage
        branch = step.branch
        if why := lineage.ruled_out(twin):
            return why
        if twin.start.digest != hashed:
            if not (isinstance(step, PromptStep) and self._prompts.differs_only_in_folder(step, twin)):
                return f"{_ASKED.get(twin.start.kind, 'its prompt or schema')} changed"
            if not self._prompts.was_only_prompt(twin):
                return "its conversation names the files of another run"
        if why := lineage.other_ancestors(branch.tail.steps, branch.frame.node, twin):
            return why
        if isinstance(step, PromptStep):
            return self._prompts.difference(step, twin, lineage)
        if UNKNOWN in (step.recipe, twin.start.recipe):
            return "it uses a value that cannot be compared"
        if step.recipe != twin.start.recipe:
            return "its code, options or captured values changed"
        return None

    async def _supply_unchanged(self, step: Step, twin: Node) -> Supplied:
        """Decide on a step that asks what its twin did, after the same steps."""
        outcome = twin.outcome
        if isinstance(step, Gate):
            reply = self._plan.replies.get(twin.index)
            answer = None if reply is None else KnownResult(reply, actor=self._plan.actor)
            return self._with_verdict(ReuseVerdict("a question is always asked again", alike="if same"), answer)
        if isinstance(step, ToolNode) and self._makes_worktree(step, twin):
            return self._with_verdict(ReuseVerdict("a fork has worktrees of its own", alike="yes"))
        if outcome is None:
            write_copy = await self._prompts.unfinished(step, twin) if isinstance(step, PromptStep) else None
            return self._with_verdict(ReuseVerdict("it had not finished"), write_copy=write_copy)
        if why := self._missing_files(twin):
            return self._with_verdict(ReuseVerdict(why, alike="if same" if isinstance(step, ToolNode) else "no"))
        if not isinstance(step, PromptStep):
            if twin.start.kind not in ("tool", "timer"):
                return self._with_verdict(ReuseVerdict("a message is not delivered twice", alike="if same"))
            return self._with_verdict(ReuseVerdict(None, alike="yes"), KnownResult(outcome.value, outcome.error))
        if why := await self._prompts.files_obstacle(step, twin):
            return self._with_verdict(ReuseVerdict(why))
        value, write_copy = await self._prompts.finished(step, twin)
        return self._with_verdict(ReuseVerdict(None, alike="yes"), KnownResult(value, outcome.error), write_copy)

    def _missing_files(self, twin: Node) -> str | None:
        """Return why a step must run for the sake of its files, or `None`. A file that is back is no reason."""
        plan = self._plan
        if twin.start.kind == "tool":
            unsure = plan.unsure_after is not None and twin.settled > plan.unsure_after
            if unsure and likely_writes(twin.start.recipe):
                return NOT_PRESENT
            if may_write(twin.start.recipe) and self._has_own_worktree():
                return NOT_PRESENT
        elif plan.files_through is not None:
            return None  # The restored files hold the stages' changes already, which would be made twice.
        for file in plan.lost:
            if may_have_made(self._source, twin, file) and not self._is_back(file):
                return file.why
        return None

    def _is_back(self, file: LostFile) -> bool:
        """Return whether a lost file is again as the source left it."""
        return bool(file.stamp) and stamp_of(Path(self._state.created.cwd, file.path)) == file.stamp

    def _has_own_worktree(self) -> bool:
        """Return whether a step of the fork has made a worktree, which holds nothing that the source's tools did."""
        state = self._state
        return any(not Path(state.created.cwd).is_relative_to(tree.path) for tree in state.files.worktrees.values())

    def _makes_worktree(self, step: ToolNode, twin: Node) -> bool:
        """Return whether a tool node is Atomic's own, for `ctx.worktree` or `@workflow(worktree=True)`."""
        if not (twin.outcome and getattr(step.function, "__module__", "").startswith("atomic.authoring.")):
            return False
        made = plain(twin.outcome.value)
        return str(made.get("path") if isinstance(made, dict) else made) in self._source.files.worktrees

    def _with_verdict(
        self, verdict: ReuseVerdict, result: KnownResult | None = None, write_copy: WriteCopy | None = None
    ) -> Supplied:
        """Return a step's result, if it has one, with the function that records its verdict as it starts."""

        def record_with_start(index: int) -> None:
            self._recorder.record(ReuseDecided(self._recorder.clock(), index, verdict))
            if write_copy:
                write_copy(index)

        return Supplied(result, record_with_start)

    @contextlib.asynccontextmanager
    async def _in_order(self, position: float) -> AsyncIterator[None]:
        """Hold a step back until its turn: reused results come in the source's order, and steps that run come last.

        So a list that branches fill is the same, the same branch wins a race and the losers start nothing, and files
        are looked at before new work changes them. `position` is that of the twin's result in the source's journal.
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
