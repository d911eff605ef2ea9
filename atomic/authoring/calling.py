"""The body of a run: the call of its workflow's function, and the event that ends the run."""

from typing import TYPE_CHECKING, Any

from atomic.actors.branch import PLACE, Branch, Tail, WorkflowCall
from atomic.actors.journal_writer import RunLog
from atomic.actors.parts import RunParts
from atomic.actors.step import ResultSource
from atomic.agent.services import Services
from atomic.authoring.definition import Workflow
from atomic.authoring.nesting import Exit, copy_inputs
from atomic.journal.codec import Codec
from atomic.journal.events import RecordedError, RunChanged
from atomic.journal.relocation import inputs_of
from atomic.journal.state import RunState
from atomic.values.secrets import error_text

if TYPE_CHECKING:
    from atomic.fork.lineage import Lineage


async def lineage_of(log: RunLog, services: Services, source: RunState | None = None) -> "Lineage | None":
    """Return a fork's relation to its source, or `None` for a run that is no fork.

    It is read before the body starts, since a body that waited for it would lose its turn in the replay.
    """
    if not log.state.created.forked_from:
        return None
    from atomic.fork.reuse import read_lineage

    return await read_lineage(log, services.processes, source)


async def run_body(
    workflow: Workflow[Any],
    deps: object,
    parts: RunParts,
    lineage: "Lineage | None" = None,
    source: ResultSource | None = None,
) -> RunChanged:
    """Call the run's workflow, and return the event that ends the run. What the workflow raises passes through.

    A fork has a `lineage`, and a dry run a `source` of stand-in results.
    """
    from atomic.authoring.context import SharedByContexts

    if lineage:
        from atomic.fork.reuse import Reuse

        source = Reuse(parts, lineage, deps)
    created = parts.recorder.state.created
    codec = Codec(workflow.namespace, parts.admission.check_class)
    frame = WorkflowCall(codec, created.cwd)
    PLACE.set(Branch("", frame, Tail(), None, None))
    shared = SharedByContexts(parts, deps, source)
    inputs = copy_inputs(codec, workflow.check_inputs(codec.decode(inputs_of(parts.recorder.state))))
    result = await shared.workflows.call(workflow, frame, inputs, shared.make_context)
    await parts.admission.admit()
    now = parts.recorder.clock()
    if not isinstance(result, Exit):
        return RunChanged(now, "completed", result=codec.encode(result))
    reason = error_text(result.reason) if result.reason else result.reason
    ending = RunChanged(now, result.status, "exit", result=codec.encode(result.outputs), reason=reason)
    if result.status == "blocked":
        ending.error = RecordedError("blocked", reason or "The workflow exited as blocked.")
    return ending
