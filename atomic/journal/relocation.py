"""Reads a recorded step as if its run's folders had always been where they are now, or where a fork has them."""

import attrs
import msgspec

from atomic.journal.events import RecordedError
from atomic.journal.folders import Folders
from atomic.journal.replay import digest
from atomic.journal.state import Node, RunState
from atomic.values.records import Json


def worktree_name(step: Node) -> str:
    """Return the name of the worktree that a step opens. A fork's step with the same key gives the same name."""
    start = step.start
    return f"{start.name}-{digest([start.branch, start.kind, start.name, start.occurrence, step.repeat])[:12]}"


def was_asked(state: RunState, step: Node, asked: Json, here: Folders) -> bool:
    """Return whether a step of `state` was asked this, apart from the paths of the folders, which are now `here`."""
    if asked is None:
        return not step.start.digest
    # Version 0.1.0 gave a run that had moved the paths that its results were first recorded with.
    places = (here, state.folders_at(step.opened), state.folders_at(0))
    return any(digest(here.carry(asked, there)) == step.start.digest for there in places)


def relocated(state: RunState, step: Node, here: Folders) -> Node:
    """Return a finished step of `state`, or a copy of it whose result or error names the folders as they are `here`."""
    there = state.folders_at(step.settled)
    if there is here or step.outcome is None:
        return step
    error = step.outcome.error and _relocated_error(step.outcome.error, there, here)
    outcome = msgspec.structs.replace(step.outcome, value=there.carry(step.outcome.value, here), error=error)
    return attrs.evolve(step, outcome=outcome, error=error)


def _relocated_error(error: RecordedError, there: Folders, here: Folders) -> RecordedError:
    message, exception = there.carry([error.message, error.exception], here)
    return msgspec.structs.replace(error, message=message, exception=exception)


def inputs_of(state: RunState) -> Json:
    """Return a run's encoded inputs, which name its folders as they are now."""
    return state.folders_at(0).carry(state.created.inputs, state.folders)
