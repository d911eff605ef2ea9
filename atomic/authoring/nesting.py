"""Calls a workflow's function: as a run's body, or nested in another workflow."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import trio

from atomic.actors.branch import (
    PLACE,
    Branch,
    Tail,
    WorkflowCall,
    branch_of_current_step,
    current_branch,
    node_of_current_step,
)
from atomic.actors.core import lone
from atomic.actors.parts import RunParts
from atomic.actors.step import ResultSource
from atomic.actors.steps import Steps, value_of
from atomic.authoring.definition import Workflow
from atomic.authoring.tools import Tools, place_of
from atomic.fork.fingerprints import Fingerprints
from atomic.journal.codec import Codec, LenientCodec
from atomic.journal.events import RecordedError, StepFinished, Triggered
from atomic.journal.failures import failed_steps, failure_of, summary
from atomic.journal.relocation import was_asked, worktree_name
from atomic.journal.state import Node
from atomic.journal.step_data import StepDetails
from atomic.values.budget import Budget, layered
from atomic.values.errors import ChildFailed, ChildStopped, InvalidInput
from atomic.values.records import Json

ExitStatus = Literal["completed", "skipped", "cancelled", "blocked"]

MakeContext = Callable[[WorkflowCall, Workflow[Any], dict[str, Any]], Any]
"""Builds the `Context` for one call of a workflow, given its frame, its definition and its inputs."""


class Exit(BaseException):
    """What `ctx.exit` raises. Like `SystemExit`, it passes `except Exception` and runs `finally` blocks."""

    def __init__(self, status: ExitStatus, reason: str | None, outputs: object) -> None:
        self.status = status
        self.reason = reason
        self.outputs = outputs


class WorkflowCalls:
    """Calls the workflows of one run."""

    def __init__(
        self, parts: RunParts, steps: Steps, tools: Tools, fingerprints: Fingerprints, source: ResultSource | None
    ) -> None:
        self._parts = parts
        self._recorder = parts.recorder
        self._lifecycle = parts.lifecycle
        self._services = parts.services
        self._calls = parts.calls
        self._steps = steps
        self._tools = tools
        self._fingerprints = fingerprints
        self._source = source

    async def call(
        self, workflow: Workflow[Any], frame: WorkflowCall, inputs: dict[str, Any], make_context: MakeContext
    ) -> Any:
        """Call a workflow's function in the current branch. Return its checked result, or the `Exit` that ended it."""
        created = self._recorder.state.created
        trigger = created.trigger if frame.node is None else None
        # The trial of a case starts in a worktree of its own. A backtest repeats its source's steps, this one too.
        has_worktree = frame.node is None and created.trial and not created.forked_from
        if trigger and trigger.worktree:
            frame.cwd = await self._open_worktree(workflow, frame, trigger)
        elif workflow.worktree and not has_worktree:
            frame.cwd = await self._open_worktree(workflow, frame)
        try:
            result = await workflow.function(make_context(frame, workflow, inputs), **inputs)
        except BaseException as raised:
            # An error must not be put in a variable here, or it and this frame would keep each other in memory.
            if not isinstance(lone(raised), Exit):
                self._calls.excuse_branch()
                raise
            result = lone(raised)
        if unstarted := self._calls.left_by(frame):
            self._lifecycle.fail(unstarted.failure())
        return result if isinstance(result, Exit) else workflow.check_output(result)

    async def _open_worktree(
        self, workflow: Workflow[Any], frame: WorkflowCall, trigger: Triggered | None = None
    ) -> str:
        """Make a workflow's worktree, as a step, and return its path. A triggered run's starts at the fetched base."""
        from atomic.authoring.worktree_setup import open_prepared_worktree
        from atomic.triggers.base import fetch_base

        folder = Path(frame.cwd)

        async def make() -> str:
            label = workflow.name if frame.node is None else f"{workflow.name}-{frame.node}"
            caller, node = branch_of_current_step(), node_of_current_step()
            plan = self._recorder.state.fork_plan
            if trigger is None:
                base = None
            elif plan and (pinned := plan.pinned_base(worktree_name(node))):
                base = pinned.ref  # The commit is here already, so origin need not be in reach.
            else:
                base = await fetch_base(self._services, folder, trigger.base)
            tree = await open_prepared_worktree(
                self._parts, self._steps, caller, node, label, folder, base=base, temporary=True
            )
            return str(tree.path)

        place = place_of(self._recorder.state, folder)
        path: str = await self._tools.call("worktree", None, make, (), "raise", {}, settings=place)
        return path

    async def call_nested(
        self,
        child: Workflow[Any],
        given: Mapping[str, object],
        make_context: MakeContext,
        *,
        name: str,
        cwd: Path,
        budget: Budget | None,
    ) -> Any:
        """Take a nested workflow as a step, and return its result. Raises `ChildFailed` or `ChildStopped`."""
        parent = current_branch("workflow", name)
        deepest = self._services.settings.get("workflows.maxDepth", int, 4)
        if parent.frame.depth >= deepest:
            raise InvalidInput(
                f"Workflow {name!r} would be nested more than {deepest} deep. Raise workflows.maxDepth to allow it."
            )
        codec = Codec(child.namespace, self._parts.admission.check_class)
        written = LenientCodec(child.namespace).encode(dict(given))
        asked = {"workflow": child.name, "inputs": written}
        built = self._built_before(parent, child, name, asked)
        inputs = child.check_inputs({**given, **codec.decode(built)})
        key = parent.key("workflow", name)
        node = await self._steps.open_block(parent, key, asked, self._details_of(child, codec, inputs, written))
        result = None
        if not node.outcome:
            frame = WorkflowCall(codec, str(cwd), node.index, parent.frame, layered(budget, child.budget))
            branch = Branch(f"{parent.path}/{name!r}{key[3] or ''}", frame, Tail(), parent.slot, parent)
            result = await self._result_of_child(child, node, branch, copy_inputs(codec, inputs), make_context)
        elif parent.slot and self._steps.had_waits(node):
            parent.slot.free()
        if self._steps.trial and node.outcome:
            self._steps.trial.replayed(node, child.function, {}, None)
        await self._steps.close_block(node, result)
        parent.tail = Tail((node.index,))
        self._steps.tell_of_result(node, codec)
        return codec.decode(value_of(node, codec))

    def _details_of(
        self, child: Workflow[Any], codec: Codec, inputs: dict[str, Any], written: Json
    ) -> StepDetails | None:
        """Return the details that record a nested workflow's defaults, and the inputs that checking has converted.

        Either may hold a generated id or time. The other inputs are not stored, since replay passes them again.
        """
        encoded = {name: codec.encode(value) for name, value in inputs.items()}
        built = {name: value for name, value in encoded.items() if name not in written or written[name] != value}
        if not built:
            return None
        return {"built": built, "declared": self._declaration_of(child)}

    def _declaration_of(self, child: Workflow[Any]) -> str:
        """Return a hash of the types and defaults of a workflow's inputs."""
        return self._fingerprints.of([(each.kind, () if each.required else (each.default,)) for each in child.inputs])

    def _built_before(self, parent: Branch, child: Workflow[Any], name: str, asked: Json) -> dict[str, Json]:
        """Return the encoded inputs that were built when this call was first made, here or in a fork's source."""
        key = parent.next_key("workflow", name)
        node = self._steps.recorded(key)
        if node is None and self._source:
            in_source = self._source.unchanged_twin(parent, key)
            # A fork exists to take up edits, so it builds the inputs anew if their types or defaults have changed.
            declared = in_source.details.get("declared") if in_source else None
            if declared and self._fingerprints.same(declared, self._declaration_of(child)):
                node = in_source
        state = self._recorder.state
        if node is None or not was_asked(state, node, asked, state.folders):
            return {}
        built = state.folders_at(node.opened).carry(node.details.get("built", {}), state.folders)
        return {each.name: built[each.name] for each in child.inputs if each.name in built}

    async def _result_of_child(
        self, child: Workflow[Any], node: Node, branch: Branch, inputs: dict[str, Any], make_context: MakeContext
    ) -> StepFinished:
        """Call a nested workflow in its branch, and return the event that ends its step."""
        frame = branch.frame
        name = node.start.name
        clock = self._recorder.clock
        error: Exception
        token = PLACE.set(branch)
        try:
            with frame.scope:
                result = await self.call(child, frame, inputs, make_context)
                if not isinstance(result, Exit):
                    return StepFinished(clock(), node.index, frame.codec.encode(result))
            await trio.lowlevel.checkpoint_if_cancelled()
            if not frame.spent:
                return StepFinished(clock(), node.index, error=_failure_of_exit(name, result, frame.codec))
            error = ChildStopped(f"Workflow {name!r} stopped: {frame.spent}.", "blocked")
        except Exception as raised:
            if self._steps.trial:
                self._steps.trial.raised(raised)
            cause = lone(raised)
            error = ChildFailed(f"Workflow {name!r} failed: {summary(cause)}")
            error.__cause__ = cause
        except BaseException:
            self._recorder.mark(node.index, "cancelled")
            raise
        finally:
            PLACE.reset(token)
        failure = failure_of(error, frame.codec)
        if error.__cause__:
            failure.traceback = failure_of(error.__cause__).traceback
        return StepFinished(clock(), node.index, error=failure, causes=tuple(failed_steps(error)))


def _failure_of_exit(name: str, ending: Exit, codec: Codec) -> RecordedError:
    """Return the `ChildStopped` that a parent gets when its nested workflow calls `ctx.exit`."""
    why = f": {ending.reason}" if ending.reason else "."
    failure = failure_of(ChildStopped(f"Workflow {name!r} exited as {ending.status}{why}", ending.status), codec)
    # The outputs are kept whole, which no other part of an error is.
    failure.exception["attributes"]["outputs"] = codec.encode(ending.outputs)
    return failure


def copy_inputs(codec: Codec, inputs: dict[str, Any]) -> dict[str, Any]:
    """Pass inputs through the journal's encoding, which gives a set the same order in every process.

    Replay also skips a finished nested workflow, so what that changes in its inputs must not reach its parent.
    """
    return dict(codec.decode(codec.encode(inputs)))
