"""The pages of runs and steps, and the buttons that pause, resume and cancel."""

import trio
from starlette.responses import Response
from starlette.routing import Route

from atomic.agent.collector import Row
from atomic.agent.conversation import TranscriptEntry
from atomic.control.views import RunView
from atomic.pages.changes import Changes
from atomic.pages.conversations import rows_of
from atomic.pages.reports import read_changes
from atomic.pages.steps import steps_of
from atomic.values.records import from_json
from atomic.web.site import Site
from atomic.web.visits import Visit, page_route

_RUNS_LISTED = 50
_STEPS_LISTED = 2000
_ROWS_SHOWN = 300
"""Of a longer conversation, a step's page starts with the end."""


def run_routes(site: Site) -> list[Route]:
    """Return the routes of these pages, which all need a token."""
    return [
        page_route(site, "/", _list),
        page_route(site, "/runs/{run}", _overview),
        page_route(site, "/runs/{run}/timeline", _timeline),
        page_route(site, "/runs/{run}/changes", _changes),
        page_route(site, "/runs/{run}/steps/{step}", _step),
        page_route(site, "/runs/{run}/pause", _pause, ("POST",)),
        page_route(site, "/runs/{run}/resume", _resume, ("POST",)),
        page_route(site, "/runs/{run}/cancel", _cancel, ("GET", "POST")),
    ]


def _run_id(visit: Visit) -> str:
    return str(visit.request.path_params["run"])


async def _without_steps(visit: Visit) -> RunView:
    return (await visit.runtime.get_excerpt(_run_id(visit), last=0)).run


async def _list(visit: Visit) -> Response:
    runtime = visit.runtime
    limit = max(1, visit.number("limit", _RUNS_LISTED))
    asking = await runtime.list_runs("awaiting_input", limit)
    blocked = await runtime.list_runs("blocked", limit)
    crashed = await runtime.list_runs("crashed", limit)
    latest = await runtime.list_runs("all", limit)
    needing = {run.run_id: run for run in [*asking, *(run for run in blocked if not run.until), *crashed]}
    has_more = any(len(runs) == limit for runs in (asking, blocked, crashed, latest))
    return await visit.page(
        "runs.html",
        project=runtime.project,
        needing=list(needing.values()),
        others=[run for run in latest if run.run_id not in needing],
        more=4 * limit if has_more else None,
        live=True,
    )


def _may_go_on(run: RunView) -> bool:
    return run.resumable or run.ended_at is None


def _actions(run: RunView) -> list[str]:
    """Return what can be done to a run now."""
    if not _may_go_on(run):
        return []
    if run.status in ("running", "waiting") or (run.status == "blocked" and run.until):
        is_stranded = not run.owner_pid and not run.awaiting_input
        return ["resume", "pause", "cancel"] if is_stranded else ["pause", "cancel"]
    return ["resume", "cancel"]


async def _tab(visit: Visit, run: RunView, tab: str, **values: object) -> Response:
    is_live = _may_go_on(run) and tab != "changes"  # A diff that moved would be hard to read.
    return await visit.page("run.html", run=run, tab=tab, actions=_actions(run), live=is_live, **values)


async def _overview(visit: Visit) -> Response:
    run = await visit.runtime.get_run(_run_id(visit))
    return await _tab(visit, run, "overview", steps=await trio.to_thread.run_sync(steps_of, run, run.nodes))


async def _timeline(visit: Visit) -> Response:
    run = await visit.runtime.get_run(_run_id(visit))
    steps = await trio.to_thread.run_sync(steps_of, run, run.nodes)
    start = visit.number("from", 0)
    return await _tab(visit, run, "timeline", steps=steps, start=start, end=start + _STEPS_LISTED)


async def _changes(visit: Visit) -> Response:
    run = await _without_steps(visit)
    return await _tab(visit, run, "changes", changes=await read_changes(visit.runtime.host, visit.runtime.caller, run))


async def _step(visit: Visit) -> Response:
    runtime = visit.runtime
    run = await _without_steps(visit)
    detail = await runtime.get_stage(run.run_id, visit.request.path_params["step"])
    node = detail.node
    rows: list[Row] = []
    if node.kind == "stage":
        transcript = await runtime.transcript(run.run_id, node.id)
        rows = rows_of(from_json(list(transcript.entries), list[TranscriptEntry]))
    printed = ""
    if node.kind == "tool" and detail.result is None:
        printed = "".join(piece.text for piece in await runtime.logs(run.run_id, node.id))
    earlier = 0 if visit.number("all", 0) else max(0, len(rows) - _ROWS_SHOWN)
    is_live = _may_go_on(run) and node.status not in ("completed", "failed", "cancelled")
    changes = Changes() if is_live else await read_changes(runtime.host, runtime.caller, run, node.id)
    [step] = steps_of(run, [node])
    return await visit.page(
        "step.html",
        run=run,
        step=step,
        detail=detail,
        rows=rows[earlier:],
        earlier=earlier,
        printed=printed,
        changes=changes,
        live=is_live,
    )


async def _pause(visit: Visit) -> Response:
    standing = await visit.runtime.get_standing(_run_id(visit))
    await visit.runtime.pause(standing.run_id)
    return visit.redirect(f"runs/{standing.run_id}")


async def _resume(visit: Visit) -> Response:
    standing = await visit.runtime.get_standing(_run_id(visit))
    if standing.has_owner:
        await visit.runtime.resume(standing.run_id)
    else:
        await visit.site.take_up(visit.runtime, standing.run_id)
    return visit.redirect(f"runs/{standing.run_id}")


async def _cancel(visit: Visit) -> Response:
    run = await _without_steps(visit)
    if not visit.is_post:
        return await visit.page("cancel.html", run=run)
    await visit.runtime.cancel(run.run_id)
    return visit.redirect(f"runs/{run.run_id}")
