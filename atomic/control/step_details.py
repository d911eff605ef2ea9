"""Gathers what is known of one step."""

import attrs

from atomic.actors.journal_writer import in_thread
from atomic.control.caller import Caller
from atomic.control.host import Host
from atomic.control.node_views import Graph, NodeView
from atomic.control.reading import queued_messages
from atomic.control.views import PendingInput, pending_input
from atomic.journal.codec import plain
from atomic.journal.selectors import find_step
from atomic.journal.state import Node, RunState
from atomic.journal.store import Owner, Store
from atomic.values.records import Json


@attrs.frozen(kw_only=True)
class StageDetail:
    """One step of a run, with what it was asked and how it ended. For a stage of several prompts, that is the last."""

    run_id: str
    node: NodeView
    asked: str
    result: Json
    traceback: str | None
    settled_by: str | None
    """Who answered or cancelled it."""
    diff: str | None = None
    """What it changed in files, if that was asked for."""
    source: str | None = None
    """A tool node's code, if that was asked for."""
    routing: Json = None
    """For `model="auto"`: the `ranked` models, the `candidates`, the `router` and any `warning`."""
    cached: bool = False
    """Whether a tool node's result has been taken from the journal, by a resume or a fork."""
    cwd: str | None = None
    """The folder in which a stage's agent works, once the agent has been opened."""
    question: PendingInput | None = None
    """A gate's question, whether or not it is still open."""


async def detail_of(
    host: Host, caller: Caller, state: RunState, owner: Owner | None, stage_id: str, *, diff: bool, source: bool
) -> StageDetail:
    """Return the details of the step that `stage_id` names. `diff` and `source` add those fields."""
    node = find_step(state, stage_id)
    [detail] = recorded_details(state, [node], owned=bool(owner))  # Before any checkpoint, as the state may move on.
    detail.node.queued = len(await queued_messages(host.store, state, node, owned=bool(owner)))
    if diff:
        from atomic.control.files.showing import show_changes

        step = state.node_id(node)
        changes = await show_changes(host, caller, state, step=step, worktree=None, stat=False, readable=True)
        detail = attrs.evolve(detail, diff=changes.patch or "")
    if source:
        from atomic.control.call_sites import source_of

        detail = attrs.evolve(detail, source=await in_thread(source_of, state, node))
    if node.start.kind == "stage":
        detail = attrs.evolve(detail, routing=await in_thread(_read_routing, host.store, state.run_id, node.index))
    return detail


def recorded_details(state: RunState, nodes: list[Node], *, owned: bool) -> list[StageDetail]:
    """Return those details of some steps that the state itself has."""
    graph = Graph(state, owned=owned)
    last_prompts = {each.start.within: each for each in state.nodes if each.start.kind == "prompt"}
    return [_recorded_detail(state, node, graph.view(node), last_prompts.get(node.index, node)) for node in nodes]


def _recorded_detail(state: RunState, node: Node, view: NodeView, last: Node) -> StageDetail:
    is_finished_tool = view.kind == "tool" and view.status == "completed"
    is_question = view.kind == "gate" and "question" in node.details
    setup = state.stage_setups.get(node.index)
    return StageDetail(
        run_id=state.run_id,
        node=view,
        asked=last.start.asked,
        result=_plain_result(last, last.outcome.value) if last.outcome else None,
        traceback=last.error.traceback if last.error and last.error.traceback else None,
        settled_by=last.outcome.actor if last.outcome else None,
        cached=is_finished_tool and (view.reused or node.settled < state.last_resume),
        cwd=setup.cwd if setup else None,
        question=pending_input(state, node) if is_question else None,
    )


def _plain_result(node: Node, result: Json) -> Json:
    """Return a step's result as plain JSON. A prompt's `value` is the one that the body saw, with its defaults."""
    shown = plain(result)
    if node.start.kind in ("stage", "prompt") and shown and "built" in shown:
        shown["value"] = shown.pop("built")
    return shown


def _read_routing(store: Store, run_id: str, stage: int) -> Json:
    from atomic.agent.conversation import Conversation
    from atomic.agent.entries import Routed, has_type

    history = store.read(run_id, stage)
    if not any(has_type(entry, Routed) for entry in history):  # This spares decoding a long conversation.
        return None
    return Conversation(history).branch.routing
