"""A run as a client sees it: with what it must know to take the run further."""

import re

from atomic.control.node_views import NodeView
from atomic.control.views import RunView
from atomic.values.records import Json, to_json

_NEEDS_LOGIN = r"(?m)^(?:The agent |MCP server ')?([^\s/']+)\S* (?:needs a|refused access)"


def call_json(node: NodeView) -> Json:
    call = {"callIndex": node.index, "label": node.name, "kind": node.kind, "id": node.id, "status": node.status}
    error = to_json(node.error)
    if node.error and node.error.code == "cancelled":
        error["code"] = "AGENT_CANCELLED"
    return call | {"model": node.model, "error": error}


def contexts(run: RunView, *, asking: bool) -> dict[str, Json]:
    """Why it is held up. `asking` says that the user has a form open."""
    more: dict[str, Json] = {}
    indexes = {node.id: node.index for node in run.nodes} if run.awaiting_input else {}
    if question := next((each for each in run.awaiting_input if each.prompt_id in indexes), None):
        asked = {"callIndex": indexes[question.prompt_id], **to_json(question), "askingUser": asking}
        more |= {"reason": "checkpoint_required", "checkpointContext": asked}
    if run.status == "blocked" and run.resumable and run.error:
        more["reason"] = run.error.code
        if run.error.code == "auth_required":
            named = re.search(_NEEDS_LOGIN, run.error.message)
            more["authContext"] = {"backend": named and named[1], "message": run.error.message}
    return more
