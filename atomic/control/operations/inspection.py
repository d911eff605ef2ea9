"""Operations that only read. None takes a run, or runs its code."""

import fnmatch
import os
import re
from collections.abc import Iterable
from typing import Annotated, Literal, NamedTuple

import attrs
import trio

from atomic.actors.journal_writer import in_thread
from atomic.control.caller import Caller
from atomic.control.drawing import as_mermaid, as_text
from atomic.control.follow import follow_until_stopped
from atomic.control.host import Host
from atomic.control.node_views import Error, NodeView
from atomic.control.operations.declaring import OptionalRunId, RunId, StageId, operation
from atomic.control.presenter import Presenter
from atomic.control.reading import FoundRun, look_at, view_with_nodes
from atomic.control.step_details import StageDetail, detail_of
from atomic.control.views import PendingInput, RunView, pending_input
from atomic.journal.selectors import SHOWN, find_gate, find_step, open_gates
from atomic.journal.state import Node, RunState
from atomic.journal.statuses import RunStatus, StepStatus
from atomic.journal.store import Listing, Owner
from atomic.system.folders import run_folder
from atomic.values.errors import InvalidInput, WorkflowRunNotFoundError, WorkflowRunStorageError
from atomic.values.records import Json, dump, from_json, load, to_json
from atomic.values.usage import NO_USAGE

RunFilter = Literal[RunStatus, "awaiting_input", "trials", "all"]
Summary = Annotated[bool, "Of the steps, give only those that failed, are blocked or wait"]

_ALL = 1 << 31
_MAY_ASK: list[RunStatus] = ["pending", "running", "waiting", "paused", "blocked", "failed"]


@attrs.frozen(kw_only=True)
class Transcript:
    """A stage's conversation, or its last entries."""

    run_id: str
    stage_id: str
    name: str
    total: int
    """How many entries the whole conversation has."""
    entries: tuple[Json, ...]
    transcript_path: str | None = None
    """The file that has all entries, if one was asked for."""


class Standing(NamedTuple):
    """The few facts that decide whether a run needs a process."""

    run_id: str
    name: str
    status: RunStatus
    """As the journal has it, so a run that has lost its process is still `running`."""
    has_owner: bool
    is_final: bool
    """Whether it has ended for good."""


class Excerpt(NamedTuple):
    """A run with only a few of its steps."""

    run: RunView
    """Its only nodes are the gates whose questions are open."""
    latest: tuple[NodeView, ...]
    total: int
    """How many steps `latest` was taken from."""


async def get_standing(host: Host, caller: Caller, run_id: str) -> Standing:
    """Return a run's whole id and status, and whether a process has it."""
    state, owner = await host.state_of(run_id)
    return Standing(state.run_id, state.created.name, state.status, has_owner=owner is not None, is_final=state.final)


async def get_excerpt(host: Host, caller: Caller, run_id: str, *, last: int, names: str = "*") -> Excerpt:
    """Return a run with the `last` steps whose names match a glob. It costs little, however many steps there are."""
    state, owner = await look_at(host, run_id)
    matches = re.compile(fnmatch.translate(names)).match
    steps = [node for node in state.nodes if node.start.kind in SHOWN and matches(node.start.name)]
    gates = open_gates(state)
    run = await describe(host, state, owner, [*gates, *steps[max(0, len(steps) - last) :]])
    return Excerpt(attrs.evolve(run, nodes=run.nodes[: len(gates)]), run.nodes[len(gates) :], len(steps))


async def find_question(host: Host, caller: Caller, run_id: str, prompt_id: str | None = None) -> PendingInput:
    """Return the open question that `answer` would answer with these arguments, or raise the error that it would."""
    state, _ = await look_at(host, run_id)
    return pending_input(state, find_gate(state, prompt_id))


async def get_questions(host: Host, caller: Caller, run_id: str) -> dict[int, PendingInput]:
    """Return every question that a run has asked, whether or not it is still open, by its step's index."""
    state, _ = await look_at(host, run_id)
    gates = (node for node in state.nodes if node.start.kind == "gate" and "question" in node.details)
    return {gate.index: pending_input(state, gate) for gate in gates}


async def get_run(host: Host, caller: Caller, run_id: str) -> RunView:
    """Return a run with all its steps, wherever it is. Raises `WorkflowRunNotFoundError` if there is none."""
    state, owner = await look_at(host, run_id)
    return await describe(host, state, owner)


async def describe(host: Host, state: RunState, owner: Owner | None, nodes: Iterable[Node] | None = None) -> RunView:
    """Return the view of a run with its forks, and with these of its nodes or else all."""
    run = await view_with_nodes(host, state, owner, state.nodes if nodes is None else nodes)
    forks = await in_thread(host.store.forks, run.run_id)
    return attrs.evolve(run, forks=tuple(forks))


async def _describe_briefly(host: Host, state: RunState, owner: Owner | None) -> RunView:
    """Return the view of a run without its log, and with only the steps that hold it up."""
    held_up = (node for node in state.nodes if node.status in ("failed", "blocked", "waiting"))
    run = await describe(host, state, owner, held_up)
    is_held_up = run.resumable or run.status == "failed"
    return attrs.evolve(run, nodes=run.nodes if is_held_up else (), logs=())


async def list_runs(
    host: Host,
    caller: Caller,
    status: RunFilter = "all",
    limit: int = 50,
    *,
    session: str | None = None,
    all_projects: bool = False,
) -> list[RunView]:
    """Return up to `limit` of this project's runs, newest first and without their nodes.

    `status` keeps only the runs with that status, or with `awaiting_input` those that have an open question.
    The runs that evals make are listed only with `trials`, since one eval can make thousands.
    `session` keeps only those that this chat launched, or has resumed in this process. `all_projects` takes in
    the other projects of the journal too.
    """
    host.check_open()
    project = None if all_projects else host.project
    found: list[RunView] = []
    resumed = {run_id for run_id, hosted in host.runs.value.items() if hosted.session == session}
    for listing in await in_thread(_candidates, host, project, status, _ALL if session else min(limit, _ALL)):
        needed_session = None if listing.run_id in resumed else session
        if needed_session and listing.summary and needed_session.encode() not in listing.summary:
            continue  # A project may have very many runs, and decoding a summary costs far more than this search.
        run = await _view_of_listing(host, listing)
        if run and _passes_filter(run, status) and needed_session in (None, run.session):
            found.append(run)
        if len(found) == limit:
            break
    return found


def _candidates(host: Host, project: str | None, status: RunFilter, limit: int) -> list[Listing]:
    """List the runs that may pass a filter: at least `limit` of them, if there are so many."""
    asked = limit
    while True:
        listings = _from_index(host, project, status, asked)
        wanted = [listing for listing in listings if listing.is_of_eval == (status == "trials")]
        if len(wanted) >= limit or len(listings) != asked:
            return wanted
        asked *= 8


def _from_index(host: Host, project: str | None, status: RunFilter, limit: int) -> list[Listing]:
    """List runs by their status. The index cannot tell which have crashed, or surely ask something."""
    if status == "all" or status == "trials":
        return host.store.list_runs(project, None, limit)
    if status == "awaiting_input":
        return host.store.list_runs(project, _MAY_ASK, _ALL, asking=True)
    if status in ("running", "crashed"):
        return host.store.list_runs(project, ["running"], _ALL)
    return host.store.list_runs(project, [status], limit)


def _passes_filter(run: RunView, status: RunFilter) -> bool:
    if status == "awaiting_input":
        return bool(run.awaiting_input)
    if status in ("running", "crashed"):
        return run.status == status
    return True


async def _view_of_listing(host: Host, listing: Listing) -> RunView | None:
    """Return a listed run's view, or `None` if it has been deleted meanwhile."""
    if listing.summary:
        return from_json(load(listing.summary), RunView)
    try:
        state, owner = await host.state_of(listing.run_id)
        return host.view(state, owner, nodes=False)
    except WorkflowRunNotFoundError:
        return None
    except WorkflowRunStorageError as error:  # One damaged run does not hide the others.
        return RunView(
            run_id=listing.run_id,
            name=listing.name,
            status="failed",
            resumable=False,
            result=None,
            error=Error(error.code, str(error)),
            awaiting_input=(),
            usage=NO_USAGE,
            started_at=listing.created_at,
            elapsed=0,
        )


@operation()
async def status(
    host: Host,
    caller: Caller,
    run_id: OptionalRunId = None,
    *,
    summary: Summary = False,
    status_filter: Annotated[RunFilter, "List only the runs with this status, or only evals' trials"] = "all",
    limit: Annotated[int, "How many runs to list"] = 50,
) -> RunView | list[RunView]:
    """Show one run, or list this project's runs, newest first."""
    if limit < 1:
        raise InvalidInput("limit must be 1 or more.")
    if run_id is None:
        return await list_runs(host, caller, status_filter, limit)
    state, owner = await look_at(host, run_id)
    if summary:
        return await _describe_briefly(host, state, owner)
    return await describe(host, state, owner)


@operation("stages")
async def get_stages(
    host: Host,
    caller: Caller,
    run_id: RunId,
    *,
    status_filter: Annotated[Literal[StepStatus, "all"], "Only the steps with this status"] = "all",
) -> list[NodeView]:
    """List a run's stages, tool nodes and gates, with those of nested workflows."""
    state, owner = await look_at(host, run_id)
    wanted = (node for node in state.nodes if status_filter in ("all", node.status))
    run = await view_with_nodes(host, state, owner, wanted)
    return list(run.nodes)


@operation("stage")
async def get_stage(
    host: Host,
    caller: Caller,
    run_id: RunId,
    stage_id: StageId,
    *,
    diff: Annotated[bool, "Show what the stage changed in files"] = False,
    source: Annotated[bool, "Show a tool node's code, as the workflow's file has it now"] = False,
) -> StageDetail:
    """Show one step: what it was asked, and its result or error."""
    state, owner = await look_at(host, run_id)
    return await detail_of(host, caller, state, owner, stage_id, diff=diff, source=source)


@operation()
async def transcript(
    host: Host,
    caller: Caller,
    run_id: RunId,
    stage_id: StageId,
    *,
    tail: Annotated[int | None, "Only the last entries"] = None,
    file: Annotated[bool, "Also write it all to a JSON Lines file, and give the path"] = False,
) -> Transcript:
    """Show a stage's conversation."""
    from atomic.agent.conversation import transcript

    if tail is not None and tail < 0:
        raise InvalidInput("tail must be 0 or more.")
    state, _ = await look_at(host, run_id)
    node = find_step(state, stage_id, prefer_stage=True)
    if node.start.kind != "stage":
        raise InvalidInput(f"{stage_id!r} is a {node.start.kind} node, and only a stage has a conversation.")
    entries = transcript(await in_thread(host.store.read, state.run_id, node.index))
    node_id = state.node_id(node)
    shown = entries if tail is None else entries[max(0, len(entries) - tail) :]
    path = await in_thread(_write_transcript, state.run_id, node_id, entries) if file else None
    return Transcript(
        run_id=state.run_id,
        stage_id=node_id,
        name=node.start.name,
        total=len(entries),
        entries=tuple(to_json(shown)),
        transcript_path=path,
    )


@operation()
async def graph(
    host: Host,
    caller: Caller,
    run_id: RunId,
    *,
    format: Annotated[Literal["text", "mermaid"], "How to draw it"] = "text",
) -> str:
    """Draw a run's graph."""
    run = await get_run(host, caller, run_id)
    return as_mermaid(run) if format == "mermaid" else as_text(run)


@operation()
async def wait(
    host: Host,
    caller: Caller,
    run_id: RunId,
    *,
    timeout: Annotated[float | None, "Seconds after which to return the run as it is"] = None,
    summary: Summary = False,
) -> RunView:
    """Wait until a run ends, or can go no further alone."""
    found = await _when_stopped(host, run_id, timeout)
    state, owner = found or await look_at(host, run_id)
    if summary:
        return await _describe_briefly(host, state, owner)
    if found:  # This is the common case, and it needs no further query.
        return host.view(state, owner)
    return await describe(host, state, owner)


async def _when_stopped(host: Host, run_id: str, timeout: float | None) -> FoundRun | None:
    """Return the run as it was when it stopped, or `None` after the timeout or if no process has it."""
    run_id = await host.resolve(run_id)
    is_being_asked = host.feature(Presenter).is_asking
    if timeout is None:
        return await follow_until_stopped(host, run_id, is_being_asked)
    with trio.move_on_after(max(0, timeout)):
        return await follow_until_stopped(host, run_id, is_being_asked)
    return None


def _write_transcript(run_id: str, stage_id: str, entries: Iterable[object]) -> str:
    """Write the entries to a file that only the user can read, and return its path."""
    folder = run_folder(run_id)
    folder.mkdir(0o700, parents=True, exist_ok=True)
    path = folder / f"{stage_id.replace(':', '-')}.jsonl"
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.writelines(dump(to_json(entry)) + b"\n" for entry in entries)
    return str(path)
