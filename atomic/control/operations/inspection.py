"""Operations that only read. None takes a run, or runs its code."""

import contextlib
import os
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import attrs
import trio

from atomic.actors.journal_writer import in_thread
from atomic.control.caller import Caller
from atomic.control.following import FoundRun, look_at
from atomic.control.host import Host, Hosted
from atomic.control.node_views import Error, Graph, NodeView
from atomic.control.operations.declaring import (
    OptionalRunId,
    RunId,
    StageId,
    operation,
)
from atomic.control.operations.observation import count_queues
from atomic.control.presenter import Presenter
from atomic.control.views import RunView
from atomic.journal.selectors import find_step
from atomic.journal.state import Node, RunState
from atomic.journal.statuses import RunStatus, StepStatus
from atomic.journal.store import Listing, Owner
from atomic.system.folders import run_folder
from atomic.values.errors import InvalidInput, WorkflowRunNotFoundError, WorkflowRunStorageError
from atomic.values.records import Json, dump, from_json, load, to_json
from atomic.values.usage import NO_USAGE

RunFilter = Literal[RunStatus, "awaiting_input", "all"]
Summary = Annotated[bool, "Of the steps, give only those that failed, are blocked or wait"]


@attrs.frozen(kw_only=True)
class StageDetail:
    run_id: str
    node: NodeView
    asked: str
    result: Json
    traceback: str | None
    settled_by: str | None
    """Who answered or cancelled it."""
    diff: str | None = None
    source: str | None = None
    routing: Json = None
    """For `model="auto"`: the `ranked` models, the `candidates`, the `router` and any `warning`."""
    cached: bool = False
    """Whether a tool node's result has been taken from the journal, by a resume or a fork."""


@attrs.frozen(kw_only=True)
class Transcript:
    run_id: str
    stage_id: str
    name: str
    total: int
    entries: tuple[Json, ...]
    transcript_path: str | None = None


async def get_run(host: Host, caller: Caller, run_id: str) -> RunView:
    """Return a run with all its steps, wherever it is. Raises `WorkflowRunNotFoundError` if there is none."""
    return await describe(host, *await look_at(host, run_id))


async def describe(host: Host, state: RunState, owner: Owner | None, nodes: Iterable[Node] | None = None) -> RunView:
    """With only these of its nodes, if they are given."""
    views = Graph(state, owned=bool(owner) and not state.final).views(state.nodes if nodes is None else nodes)
    run = attrs.evolve(host.view(state, owner, nodes=False), nodes=views)
    await count_queues(host.store, state, run.nodes, owned=bool(owner))
    forks = await in_thread(host.store.forks, run.run_id)
    return attrs.evolve(run, forks=tuple(forks)) if forks else run


async def list_runs(host: Host, caller: Caller, status: RunFilter = "all", limit: int = 50) -> list[RunView]:
    """This project's runs, newest first, without their nodes."""
    host.check_open()
    stored: dict[str, list[RunStatus] | None] = {
        "all": None,
        "crashed": ["running"],
        "awaiting_input": ["pending", "running", "waiting", "paused", "blocked", "failed"],
    }
    statuses: Any = stored.get(status, [status])
    exact = status not in ("running", "crashed", "awaiting_input")
    found: list[RunView] = []
    most, asking = min(limit, 1 << 31) if exact else 1 << 31, status == "awaiting_input"
    for listing in await in_thread(lambda: host.store.list_runs(host.project, statuses, most, asking=asking)):
        view = await _listed(host, listing)
        if view and (exact or (view.awaiting_input if status == "awaiting_input" else view.status == status)):
            found.append(view)
        if len(found) == limit:
            break
    return found


async def _listed(host: Host, listing: Listing) -> RunView | None:
    if listing.summary:
        return from_json(load(listing.summary), RunView)
    try:
        return host.view(*await host.state_of(listing.run_id), nodes=False)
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
    status_filter: Annotated[RunFilter, "List only the runs with this status"] = "all",
    limit: Annotated[int, "How many runs to list"] = 50,
) -> RunView | list[RunView]:
    """Show one run, or list this project's runs, newest first."""
    if limit < 1:
        raise InvalidInput("limit must be 1 or more.")
    if run_id is None:
        return await list_runs(host, caller, status_filter, limit)
    return await (summarize if summary else describe)(host, *await look_at(host, run_id))


async def summarize(host: Host, state: RunState, owner: Owner | None) -> RunView:
    held_up = (node for node in state.nodes if node.status in ("failed", "blocked", "waiting"))
    run = await describe(host, state, owner, held_up)
    return attrs.evolve(run, nodes=run.nodes if run.resumable or run.status == "failed" else (), logs=())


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
    return list((await describe(host, state, owner, wanted)).nodes)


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
    from atomic.control.step_details import detail_of

    return await detail_of(host, *await look_at(host, run_id), stage_id, diff=diff, source=source)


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
    node = find_step(state, stage_id)
    if node.start.kind != "stage":
        raise InvalidInput(f"{stage_id!r} is a {node.start.kind} node, and only a stage has a conversation.")
    entries = transcript(await in_thread(host.store.read, state.run_id, node.index))
    return Transcript(
        run_id=state.run_id,
        stage_id=(stage_id := state.node_id(node)),
        name=node.start.name,
        total=len(entries),
        entries=tuple(to_json(entries if tail is None else entries[max(0, len(entries) - tail) :])),
        transcript_path=await in_thread(_write_transcript, state.run_id, stage_id, entries) if file else None,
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
    from atomic.control.drawing import as_mermaid, as_text

    return (as_mermaid if format == "mermaid" else as_text)(await get_run(host, caller, run_id))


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
    if not (found := await when_stopped(host, run_id, timeout)):
        return await (summarize if summary else describe)(host, *await look_at(host, run_id))
    return await summarize(host, *found) if summary else host.view(*found)


async def when_stopped(host: Host, run_id: str, timeout: float | None) -> FoundRun | None:
    """The run as it was found, since a second look might find it at work again. `None` if a new look will do."""
    run_id, pause = await host.resolve(run_id), 0.005
    with contextlib.nullcontext() if timeout is None else trio.move_on_after(max(0, timeout)):
        while True:
            if hosted := host.runs.value.get(run_id):
                await hosted.log.turned.until(lambda _: hosted.released or _is_stuck(host, hosted))
                if hosted.log.failure:
                    raise hosted.log.failure
                state = hosted.log.state
                if not hosted.released or state.final or not await host.awaits_worker(run_id):
                    return state, None if hosted.released else host.owner
            listing = await host.find(run_id)
            if listing.owner is None and not await host.awaits_worker(run_id):
                break
            if listing.owner == host.owner:  # It is changing hands.
                await trio.sleep(0.005)
                continue
            if listing.owner and listing.status in ("waiting", "paused"):
                state, owner = await look_at(host, run_id)
                if state.status == "paused" or (state.status == "waiting" and not state.open_waits("timer")):
                    return state, owner
            await trio.sleep(pause := min(0.2, pause * 1.5))
    return None


def _is_stuck(host: Host, hosted: Hosted) -> bool:
    state = hosted.log.state
    if state.status != hosted.log.status or hosted.run.stopping:
        return False
    if state.status == "waiting":
        return not state.open_waits("timer") and not host.feature(Presenter).is_asking(state.run_id)
    return state.status == "paused"


def _write_transcript(run_id: str, stage_id: str, entries: Iterable[object]) -> str:
    folder = run_folder(run_id)
    folder.mkdir(0o700, parents=True, exist_ok=True)
    path = folder / f"{stage_id.replace(':', '-')}.jsonl"
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.writelines(dump(to_json(entry)) + b"\n" for entry in entries)
    return str(path)
