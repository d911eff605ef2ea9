"""Takes a generated workflow to its end through crashes, power cuts, storage errors and random operations."""

import contextlib
import json
import random
import sqlite3
import tempfile
from collections import Counter

import attrs
import trio

import atomic
from atomic.actors.journal_writer import read_state
from atomic.journal.sqlite import SqliteStore
from atomic.testing import ScriptedModel
from tests.simulation.program import Witness, check_testimony, generated, launch, model_script, play_outsider

FAULTS = ("kill before", "kill after", "power cut", "disk error", "takeover")
NOTIFY = [{"url": "$NEVER_SET", "on": ["question", "completed"]}]
"""No process can send to this notifier, so its notices stay in the journal to be counted."""


class FaultyStore:
    """One process's view of the journal. At its chosen commit, something goes wrong."""

    def __init__(self, store, database, commit, fault):
        self._store, self._database, self._left, self.fault = store, database, commit, fault
        self.commits = 0
        self.struck = self.dead = False
        self._durable = self._last_event()
        self._unsynced_notices = []

    def __getattr__(self, name):
        return getattr(self._store, name)

    def _last_event(self):
        return self._database.execute("select coalesce(max(id), 0) from events").fetchone()[0]

    def claim(self, *args):
        if self.struck:
            raise atomic.WorkflowRunStorageError("This process has had its fault.")
        return self._store.claim(*args)

    def write(self, writes, *, sync, wait):
        now = self.commits == self._left and not any(write.create for write in writes)
        self._left += self.commits == self._left and not now
        self.commits += 1
        if now and self.fault == "takeover":
            self.struck = True
            self._database.execute("update runs set fence = fence + 1, owner = null")
            self._fenced_at = self._last_event()
        elif now and self.fault != "kill after":
            self.struck, self.dead = True, self.fault != "disk error"
            raise atomic.WorkflowRunStorageError("The disk failed.")
        if self.dead:
            raise atomic.WorkflowRunStorageError("The process is dead.")
        refused = self._store.write(writes, sync=sync, wait=True)
        if now and self.fault == "kill after":
            self.struck = self.dead = True
            raise atomic.WorkflowRunStorageError("The process is dead.")
        self._unsynced_notices += [(notice.id,) for write in writes for notice in write.notices]
        if sync:
            self._durable, self._unsynced_notices = self._last_event(), []
        return refused

    def aftermath(self):
        if self.struck and self.fault == "takeover":
            assert self._last_event() == self._fenced_at, "a displaced owner wrote to the journal"
        if self.struck and self.fault == "power cut":
            self._database.execute("delete from events where id > ?", (self._durable,))
            self._database.executemany("delete from notices where id = ?", self._unsynced_notices)
        if self.struck:
            self._database.execute("update runs set owner = null, summary = null")


@attrs.define(slots=False)
class Simulation:
    seed: int
    faults: Counter = attrs.Factory(Counter)
    commits: int = 0
    paths: set = attrs.Factory(set)
    workflows = (generated,)

    async def run(self, plan, *, meddle=False):
        """`plan` gives each process's fault in turn, as a pair of a commit and a kind. Returns the run's result."""
        self._dice, self._testimony, plan = random.Random(self.seed), [], iter(plan)
        self.before_start()
        tasks = trio.lowlevel.current_statistics().tasks_living
        with tempfile.TemporaryDirectory(dir="/dev/shm" if await trio.Path("/dev/shm").is_dir() else None) as folder:
            store = SqliteStore(f"{folder}/journal")
            database = sqlite3.connect(store.location, isolation_level=None, check_same_thread=False)
            with contextlib.closing(store), contextlib.closing(database):
                run = None
                while run is None:
                    faulty = FaultyStore(store, database, *next(plan, (-1, None)))
                    run = await self._live(faulty, meddle)
                    faulty.aftermath()
                    self.faults[faulty.fault] += faulty.struck
                    self.commits = faulty.commits
                    if run is None:
                        self.after_crash(read_state(store, store.scan(None, 0, 1)[0].run_id))
                check_testimony(self._testimony)
                state = read_state(store, run.run_id)
                self.check_journal(state)
                check_notices(state, [json.loads(body) for (body,) in database.execute("select body from notices")])
        assert trio.lowlevel.current_statistics().tasks_living == tasks, "a task was left behind"
        return run.unwrap()

    def before_start(self):
        """Is called before each run's first process."""

    async def launch(self, runtime):
        return await launch(runtime, self.seed)

    def after_crash(self, state):
        """Is given the run as its dead process left it."""

    def check_journal(self, state):
        starts = Counter(key for what, _, key in self._testimony if what == "ran")
        tools = {state.node_id(node): node for node in state.nodes if node.start.kind == "tool"}
        if not self.faults["power cut"]:  # It may lose the record of a start, which is not synced.
            assert all(count <= tools[key].attempts for key, count in starts.items()), "a tool ran with no start"

    async def _live(self, store, meddle):
        """One process's life. Returns the run once it has ended."""

        def report(*said):
            if not store.dead:
                self._testimony.append(said)

        options = {
            "deps": Witness(report, self.paths),
            "models": [ScriptedModel(model_script)],
            "workflows": self.workflows,
            "settings": {"notify": NOTIFY},
        }
        problems = []

        def diagnose(source, problem):
            if "$NEVER_SET" not in source:
                problems.append((source, problem))

        async with atomic.open_runtime(journal=store, on_diagnostic=diagnose, **options) as runtime:
            try:
                run_id = await self.launch(runtime)
                while not store.struck:
                    run = await runtime.wait(run_id, timeout=self._dice.random() / 100 if meddle else None)
                    if run.status in ("completed", "failed", "blocked"):
                        return None if store.struck else run
                    await self._nudge(runtime, run, meddle)
            except atomic.WorkflowRunControlError:
                if not store.struck:
                    raise
            finally:
                assert store.struck or not problems, problems
        return None

    async def _nudge(self, runtime, run, meddle):
        if meddle and self._dice.random() < 0.3:
            await getattr(runtime, self._dice.choice(["pause", "quit", "unload"]))(run.run_id)
        await play_outsider(runtime, run, self._dice)


def check_notices(state, notices):
    """Each attempt at a question has one notice, and so has the run's end."""
    due = Counter({("question", node.index): node.attempts for node in state.nodes if "question" in node.details})
    due["completed", None] = 1
    made = Counter((each["kind"], each.get("step")) for each in notices)
    assert made == due, f"the notices {dict(due - made)} were lost, and {dict(made - due)} are too many"


async def check_seed(seed, *, every_commit=True):
    """Returns the faults that the seed's workflow came through. A failure names the seed and the plan."""
    simulation, dice = Simulation(seed), random.Random(seed)
    plan = []
    try:
        expected = await simulation.run(plan)
        singles = [[(commit, dice.choice(FAULTS))] for commit in range(1, simulation.commits)] * every_commit
        storms = [[(dice.randint(1, 5), dice.choice(FAULTS)) for _ in range(200)] for _ in range(2)]
        for plan in [*singles, *storms]:
            with trio.fail_after(60):
                assert await simulation.run(plan, meddle=plan is storms[-1]) == expected, "the result differs"
    except BaseException as error:
        error.add_note(f"Seed {seed}, faults {plan[:5]}")
        raise
    return simulation.faults
