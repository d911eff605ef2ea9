"""Calls a workflow's function: as a run's body, or nested in another workflow."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import trio

from atomic.actors.branch import PLACE, Branch, Frame, Tail
from atomic.actors.core import lone
from atomic.actors.journal_writer import RunLog, in_thread
from atomic.actors.steps import Steps
from atomic.authoring.definition import Workflow
from atomic.authoring.tools import call_tool, place_of
from atomic.fork.fingerprints import UNKNOWN
from atomic.journal.codec import Codec, LenientCodec
from atomic.journal.events import Failure, RunChanged, StepFinished
from atomic.journal.failures import failed_steps, failure_of, summary
from atomic.journal.replay import digest
from atomic.journal.state import Node
from atomic.values.budget import Budget, layered
from atomic.values.errors import ChildFailed, ChildStopped, InvalidInput
from atomic.values.records import Json
from atomic.values.secrets import error_text

if TYPE_CHECKING:
    from atomic.fork.lineage import Lineage

ExitStatus = Literal["completed", "skipped", "cancelled", "blocked"]


class Exit(BaseException):
    """`ctx.exit`. Like `SystemExit`, it passes `except Exception` and runs `finally` blocks."""

    def __init__(self, status: ExitStatus, reason: str | None, outputs: object) -> None:
        self.status, self.reason, self.outputs = status, reason, outputs


async def _call(workflow: Workflow[Any], steps: Steps, frame: Frame, inputs: dict[str, Any], deps: object) -> Any:
    """The checked result, or the `Exit` that ended it."""
    from atomic.authoring.context import Context

    if workflow.worktree:
        from atomic.actors.worktrees import open_worktree

        async def make() -> str:
            name = workflow.name if frame.node is None else f"{workflow.name}-{frame.node}"
            return str((await open_worktree(steps, name, Path(frame.cwd), temporary=True)).path)

        frame.cwd = await call_tool(steps, "worktree", None, make, (), "raise", {}, place_of(steps, Path(frame.cwd)))
    try:
        result = await workflow.function(Context(steps, frame, workflow, inputs, deps), **inputs)
    except BaseException as raised:
        result = lone(raised)
        if not isinstance(result, Exit):
            steps.calls.excuse_branch()
            raise
    if unstarted := steps.calls.left_by(frame):
        steps.fail_unstarted(unstarted)
    return result if isinstance(result, Exit) else workflow.check_output(result)


async def lineage_of(log: RunLog) -> "Lineage | None":
    """A fork reads its source before its body starts, since a body that waited would lose its turn in the replay."""
    if not log.state.created.forked_from:
        return None
    from atomic.fork.reuse import read_lineage

    return await in_thread(read_lineage, log)


async def run_body(workflow: Workflow[Any], deps: object, steps: Steps, lineage: "Lineage | None" = None) -> RunChanged:
    """How the run ends, unless it raises."""
    created = steps.state.created
    frame = Frame(Codec(workflow.namespace), created.cwd)
    PLACE.set(Branch("", frame, Tail(), None, None))
    steps.fingerprints.deps = deps
    if lineage:
        from atomic.fork.reuse import Reuse

        steps.understudy = Reuse(steps, lineage)
    inputs = workflow.check_inputs(frame.codec.decode(created.inputs))
    result = await _call(workflow, steps, frame, _copied(frame.codec, inputs), deps)
    await steps.admit(None)
    if not isinstance(result, Exit):
        return RunChanged(0, "completed", result=frame.codec.encode(result))
    reason = result.reason and error_text(result.reason)
    error = Failure("blocked", reason or "The workflow exited as blocked.") if result.status == "blocked" else None
    return RunChanged(0, result.status, "exit", result=frame.codec.encode(result.outputs), reason=reason, error=error)


async def run_child(
    steps: Steps,
    child: Workflow[Any],
    given: Mapping[str, object],
    name: str,
    cwd: Path,
    budget: Budget | None,
    deps: object,
) -> Any:
    parent = steps.branch("workflow", name)
    if parent.frame.depth >= (most := steps.services.settings.get("workflows.maxDepth", int, 4)):
        raise InvalidInput(
            f"Workflow {name!r} would be nested more than {most} deep. Raise workflows.maxDepth to allow it."
        )
    codec = Codec(child.namespace)
    written = LenientCodec(child.namespace).encode(dict(given))
    asked = {"workflow": child.name, "inputs": written}
    built = _built_before(steps, parent, child, name, digest(asked))
    inputs = child.check_inputs({**given, **codec.decode(built)})
    key = parent.key("workflow", name)
    node = await steps.open(parent, key, asked, _details_of(steps, child, codec, inputs, written))
    finished = None
    if not node.outcome:
        frame = Frame(codec, str(cwd), node.index, parent.frame, layered(budget, child.budget))
        branch = Branch(f"{parent.path}/{name!r}{key[3] or ''}", frame, Tail(), parent.slot, parent)
        finished = await _finish_child(steps, child, node, branch, _copied(codec, inputs), deps)
    elif parent.slot and node.index in steps.replay.waited:
        parent.slot.free()
    await steps.close(node, finished)
    parent.tail = Tail((node.index,))
    return codec.decode(steps.value_of(node, parent, codec))


def _details_of(steps: Steps, child: Workflow[Any], codec: Codec, inputs: dict[str, Any], written: Json) -> Json:
    """Return the details that record a nested workflow's defaults, and the inputs that checking has converted.

    Either may hold a generated id or time. The other inputs are not stored, since replay passes them again.
    """
    encoded = {name: codec.encode(value) for name, value in inputs.items()}
    built = {name: value for name, value in encoded.items() if name not in written or written[name] != value}
    return {"built": built, "declared": _declaration_of(steps, child)} if built else None


def _declaration_of(steps: Steps, child: Workflow[Any]) -> str:
    """Return a hash of the types and defaults of a workflow's inputs."""
    return steps.fingerprints.of([(each.kind, () if each.required else (each.default,)) for each in child.inputs])


def _built_before(steps: Steps, parent: Branch, child: Workflow[Any], name: str, hashed: str) -> dict[str, Json]:
    """Return the encoded inputs that were built when this call was first made, in this run or in a fork's source."""
    key = parent.next_key("workflow", name)
    node = steps.replay.recorded.get(key)
    if node is None and steps.understudy:
        twin = steps.understudy.unchanged_twin(parent, key)
        # A fork exists to take up edits, so it builds the inputs anew if their types or defaults have changed.
        if twin and twin.details and UNKNOWN != twin.details["declared"] == _declaration_of(steps, child):
            node = twin
    if node is None or node.details is None or node.start.digest != hashed:
        return {}
    built = node.details["built"]
    return {each.name: built[each.name] for each in child.inputs if each.name in built}


def _copied(codec: Codec, inputs: dict[str, Any]) -> dict[str, Any]:
    """Pass inputs through the journal's encoding, which gives a set the same order in every process.

    Replay also skips a finished nested workflow, so what that changes in its inputs must not reach its parent.
    """
    return dict(codec.decode(codec.encode(inputs)))


async def _finish_child(
    steps: Steps, child: Workflow[Any], node: Node, branch: Branch, inputs: dict[str, Any], deps: object
) -> StepFinished:
    frame, name = branch.frame, node.start.name
    error: Exception
    token = PLACE.set(branch)
    try:
        with frame.scope:
            result = await _call(child, steps, frame, inputs, deps)
            if not isinstance(result, Exit):
                return StepFinished(time.time(), node.index, frame.codec.encode(result))
        await trio.lowlevel.checkpoint_if_cancelled()
        if frame.spent:
            error = ChildStopped(f"Workflow {name!r} stopped: {frame.spent}.", "blocked")
        else:
            why = f": {result.reason}" if result.reason else "."
            error = ChildStopped(f"Workflow {name!r} exited as {result.status}{why}", result.status)
            outputs = frame.codec.encode(result.outputs)
            failure = failure_of(error, frame.codec)
            failure.exception["attributes"]["outputs"] = outputs  # Whole, which no other part of an error is.
            return StepFinished(time.time(), node.index, error=failure)
    except Exception as raised:
        error = ChildFailed(f"Workflow {name!r} failed: {summary(cause := lone(raised))}")
        error.__cause__ = cause
    except BaseException:
        steps.mark(node.index, "cancelled")
        raise
    finally:
        PLACE.reset(token)
    failure = failure_of(error, frame.codec)
    if error.__cause__:
        failure.traceback = failure_of(error.__cause__).traceback
    return StepFinished(time.time(), node.index, error=failure, causes=tuple(failed_steps(error)))
