"""Gathers what is known of one step."""

from atomic.actors.journal_writer import in_thread
from atomic.control.host import Host
from atomic.control.node_views import Graph
from atomic.control.operations.inspection import StageDetail
from atomic.control.operations.observation import count_queues
from atomic.journal.codec import plain
from atomic.journal.selectors import find_step
from atomic.journal.state import Node, RunState
from atomic.journal.store import Owner, Store
from atomic.values.records import Json


async def detail_of(
    host: Host, state: RunState, owner: Owner | None, stage_id: str, *, diff: bool, source: bool
) -> StageDetail:
    node = find_step(state, stage_id)
    prompts = [each for each in state.nodes if each.start.kind == "prompt" and each.start.within == node.index]
    last = prompts[-1] if prompts else node
    outcome, error = last.outcome, last.error  # As of the view, since the state may move on.
    changes, code, view = None, None, Graph(state, owned=bool(owner)).view(node)
    await count_queues(host.store, state, [view], owned=bool(owner))
    cached = view.kind == "tool" and view.status == "completed"
    cached = cached and (view.reused or node.settled < state.last_resume)
    if diff:
        from atomic.control.files.changes import diff_of

        changes = await diff_of(state, node, host.services)
    if source:
        from atomic.control.call_sites import source_of

        code = await in_thread(source_of, state, node)
    routing = await in_thread(_routing, host.store, state.run_id, node.index) if view.kind == "stage" else None
    return StageDetail(
        run_id=state.run_id,
        node=view,
        asked=last.start.asked,
        result=outcome and _shown(last, outcome.value),
        traceback=(error and error.traceback) or None,
        settled_by=outcome.actor if outcome else None,
        diff=changes,
        source=code,
        routing=routing,
        cached=cached,
    )


def _shown(node: Node, result: Json) -> Json:
    """Return a step's result as plain JSON. A prompt's `value` is the one that the body saw, with its defaults."""
    shown = plain(result)
    if node.start.kind in ("stage", "prompt") and shown and "built" in shown:
        shown["value"] = shown.pop("built")
    return shown


def _routing(store: Store, run_id: str, stage: int) -> Json:
    from atomic.agent.conversation import Conversation
    from atomic.agent.entries import Routed

    history, tag = store.read(run_id, stage), f'"{Routed.tag}"'.encode()
    return Conversation(history).branch.routing if any(tag in entry for entry in history) else None
