"""Replays a run's history on some code, only to see whether it would. Nothing is stored, and no step does its work."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

import trio

from atomic.actors.core import Supervisor
from atomic.actors.journal_writer import JournalWriter, RunLog, in_thread, read_state
from atomic.actors.mismatches import Mismatch, changed_class, displaced_result
from atomic.actors.parts import RunParts
from atomic.actors.run import EndListener, start_run
from atomic.authoring.calling import run_body
from atomic.authoring.definition import Workflow
from atomic.control.host import Host
from atomic.edits.captured import Captured, CapturedValues
from atomic.fork.fingerprints import values_differ
from atomic.journal.changes import CheckpointTaken
from atomic.journal.classes import Misfit
from atomic.journal.codec import Codec
from atomic.journal.events import RunChanged
from atomic.journal.failures import failed_steps, summary
from atomic.journal.relocation import inputs_of
from atomic.journal.replay import Key
from atomic.journal.state import Node, RunState
from atomic.journal.store import Lease, Refusal, Store, Write
from atomic.values.errors import AtomicError


class Findings:
    """What one trial has shown. It is the `Trial` that the run's parts report to."""

    def __init__(self, state: RunState, values: CapturedValues) -> None:
        self.state = state
        """The trial's own copy of the run."""
        self.mismatches: list[Mismatch] = []
        self.changed: list[Node] = []
        """The steps without a result that now ask for something else."""
        self.given_up: list[Node] = []
        """The unfinished steps that the body does not come back to before it starts new work."""
        self.captured: dict[int, Captured] = {}
        """What each finished tool and nested workflow captures, by the step's index."""
        self.other_recipes: set[int] = set()
        """The finished tools whose recorded fingerprints stand for other values."""
        self._values = values
        self._error: str | None = None
        self._parts: RunParts | None = None

    def begin(self, parts: RunParts) -> None:
        """Make the run with these parts a trial. Call it before its body starts."""
        self._parts = parts
        parts.admission.trial = self

    def mismatch(self, mismatch: Mismatch) -> None:
        """Note a difference."""
        self.mismatches.append(mismatch)

    def replayed(
        self, node: Node, function: Callable[..., Any], values: Mapping[str, object], recipe: Callable[[], str] | None
    ) -> None:
        """Note what a skipped tool or nested workflow captures."""
        if captured := self._values.of(function, values):
            self.captured[node.index] = captured
            if recipe and values_differ(node.start.recipe, recipe()):
                self.other_recipes.add(node.index)

    def raised(self, error: Exception) -> None:
        """Note an error, unless it is one that the journal has for a step."""
        if next(failed_steps(error), None) is None:
            self._error = self._error or summary(error)

    def ended(self, changed: list[Node], displaced: list[tuple[Node, Key]]) -> None:
        """Judge what the body has not asked for, and stop the run before anything live."""
        assert self._parts
        parts = self._parts
        self.changed = changed
        self.mismatches += [displaced_result(node, key) for node, key in displaced]
        self._judge_the_rest()
        parts.lifecycle.stop(RunChanged(parts.recorder.clock(), "paused"))

    def finish(self) -> None:
        """Judge a body that failed before replay had ended, if it did."""
        if self._parts and self.state.last.error:
            self._error = self.state.last.error.message
            self._judge_the_rest()

    def _judge_the_rest(self) -> None:
        assert self._parts
        replay = self._parts.admission.replay
        self._parts = None
        nodes = self.state.nodes
        self.given_up = [nodes[index] for index in replay.given_up()]
        retried = [node for node in nodes if node.resets and node.outcome is None]
        # What the body did on its way out of an error, it asks for only if the step that is tried again fails again.
        unasked = [
            node
            for node in replay.unasked.values()
            if not any(failed.settled < node.settled < failed.version for failed in retried)
        ]
        if self._error is None:
            reason = "the workflow no longer asks for step {!r} where it did"
            self.mismatches += [Mismatch(node, reason.format(node.start.name), unasked=True) for node in unasked]
        elif unreached := unasked or self.given_up:
            reason = f"the workflow fails before it comes to step {unreached[0].start.name!r}: {self._error}"
            self.mismatches.append(Mismatch(unreached[0], reason.rstrip("."), can_be_accepted=False))


class _Unwritten:
    """A journal that can be read, and that drops whatever is written to it."""

    never_blocks = True

    def __init__(self, store: Store) -> None:
        self._store = store

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    def write(self, writes: Sequence[Write], *, sync: bool, wait: bool) -> dict[str, Refusal]:
        return {}


class Trials:
    """Makes one runtime's trials. They are not hosted, so no listener, hook or other process learns of them."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._writer = JournalWriter(cast(Store, _Unwritten(host.store)))
        host.supervisor.spawn(self._writer)

    async def replay(self, run_id: str, workflow: Workflow[Any], own_modules: frozenset[str]) -> Findings:
        """Replay a run as a resume would, up to the first work that it would start, and return what that showed.

        `own_modules` name the workflow's own source.
        """
        host = self._host
        state = await in_thread(read_state, host.store, run_id)
        for name, taken in state.files.cut_off.items():  # Or the run would take a checkpoint as it starts.
            state.apply(CheckpointTaken(state.updated_at, name, taken.checkpoint))
        if not state.final:
            state.apply(RunChanged(host.services.clock(), "running", "resume"))
        findings = Findings(state, CapturedValues(own_modules, host.deps))
        findings.mismatches += _refused_inputs(state, workflow)
        if findings.mismatches or state.final or not state.nodes:
            return findings

        async def body(parts: RunParts) -> RunChanged:
            findings.begin(parts)
            return await run_body(workflow, host.deps, parts)

        listener = EndListener()
        # The shield keeps the caller's deadline from the body, whose steps would refuse it.
        with trio.CancelScope(shield=True):
            async with trio.open_nursery() as nursery:
                supervisor = Supervisor(nursery, lambda error: listener.ended.set())
                log = RunLog(self._writer, Lease(run_id, host.owner), state)
                start_run(supervisor, log, body, host.services, listener)
                await listener.ended.wait()
                nursery.cancel_scope.cancel()
        findings.finish()
        return findings


def _refused_inputs(state: RunState, workflow: Workflow[Any]) -> Iterator[Mismatch]:
    """Yield why the workflow does not take the run's inputs as they were recorded, if it does not."""
    misfits: list[Misfit] = []
    problem = None
    try:
        workflow.check_inputs(Codec(workflow.namespace, misfits.append).decode(inputs_of(state)))
    except (AtomicError, ValueError, TypeError) as error:
        problem = " ".join(str(error).split()).removeprefix(f"Workflow {workflow.name!r} cannot start. ")
    if misfits:
        yield changed_class(None, misfits[0])
    elif problem:
        yield Mismatch(None, f"the workflow no longer takes the run's inputs: {problem.rstrip('.')}", False)
