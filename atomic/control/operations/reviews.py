"""The operation that gives the diff of a review, which its question only sums up."""

import json
from typing import Annotated

import trio

from atomic.actors.journal_writer import in_thread
from atomic.control.caller import Caller
from atomic.control.host import Host
from atomic.control.operations.declaring import RunId, operation
from atomic.control.reading import look_at
from atomic.delivery.review_diff import ReviewDiff
from atomic.journal.changes import CHECKOUT
from atomic.journal.selectors import find_step
from atomic.journal.state import Node, RunState
from atomic.values.errors import InvalidInput, WorkflowRunStorageError
from atomic.values.records import from_json

WhichReview = Annotated[str | None, "The question's name or id. The default is the open review, or else the last"]


@operation()
async def review(host: Host, caller: Caller, run_id: RunId, *, prompt_id: WhichReview = None) -> ReviewDiff:
    """Show the whole diff that a review asks about, as it was when the question was put."""
    from atomic.control.files.access import AgentAccess
    from atomic.journal.contents import read_contents
    from atomic.workspace.folders import folder_path

    state, _ = await look_at(host, run_id)
    name = _find_review(state, prompt_id).details["diff"]
    stored = await in_thread(read_contents, host.store, [name])
    if name not in stored:
        raise WorkflowRunStorageError(f"The journal lacks the diff of this review. Try: atomic diff {state.run_id[:8]}")
    diff = from_json(json.loads(stored[name]), ReviewDiff)
    if access := AgentAccess.of(host, caller):
        paths = [path for file in diff.files for path in (file.path, file.old_path) if path]
        hidden = set(await trio.to_thread.run_sync(access.unreadable, folder_path(state, CHECKOUT), paths))
        hidden.update(path for path in paths if path.startswith('"'))  # The rules cannot judge a quoted name.
        shown = tuple(file for file in diff.files if hidden.isdisjoint((file.path, file.old_path)))
        return ReviewDiff(shown, diff.uncommitted)
    return diff


def _find_review(state: RunState, selector: str | None) -> Node:
    run = f"Run {state.run_id[:8]}"
    reviews = [node for node in state.nodes if "diff" in node.details]
    if selector is not None:
        named = [node for node in reviews if node.start.name == selector]
        reviews = named or [node for node in reviews if node is find_step(state, selector)]
    if not reviews:
        raise InvalidInput(f"{run} has no such review. To see its changes: atomic diff {state.run_id[:8]}")
    waiting = [node for node in reviews if node.status == "waiting"]
    if len(waiting) > 1:
        ids = ", ".join(map(state.node_id, waiting))
        raise InvalidInput(f"{run} has {len(waiting)} open reviews. Name one with --prompt: {ids}")
    return (waiting or reviews)[-1]
