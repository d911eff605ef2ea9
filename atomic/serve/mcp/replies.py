"""A run as a client sees it: with what it must know to take the run further."""

from atomic.control.node_views import NodeView
from atomic.control.views import RunView
from atomic.values.records import Json, to_json


def call_json(node: NodeView) -> Json:
    """Return a step as one of the `calls` that `inspect` lists."""
    error = to_json(node.error)
    if node.error and node.error.code == "cancelled":
        error["code"] = "AGENT_CANCELLED"
    return {
        "callIndex": node.index,
        "label": node.name,
        "kind": node.kind,
        "id": node.id,
        "status": node.status,
        "model": node.model,
        "error": error,
    }


def hold_up_fields(run: RunView, *, asking: bool) -> dict[str, Json]:
    """Return the fields that say why a run is held up, if it is. `asking` says that the user has a form open."""
    fields: dict[str, Json] = {}
    indexes = {node.id: node.index for node in run.nodes} if run.awaiting_input else {}
    question = next((each for each in run.awaiting_input if each.prompt_id in indexes), None)
    if question:
        fields["reason"] = "checkpoint_required"
        fields["checkpointContext"] = {
            "callIndex": indexes[question.prompt_id],
            **to_json(question),
            "askingUser": asking,
        }
    if run.status == "blocked" and run.resumable and run.error:
        fields["reason"] = run.error.code
        if run.error.code == "auth_required":
            fields["authContext"] = {"backend": run.login_backend, "message": run.error.message}
    return fields
