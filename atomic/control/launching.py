"""Gives a run to this process: a new run, or one that it takes up from the journal."""

import contextlib
import functools
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
import trio

from atomic.actors.journal_writer import RunLog, in_thread
from atomic.actors.requests import RequestOutcome, Resume
from atomic.actors.steering import stages_to_resume, steering
from atomic.authoring.calling import lineage_of
from atomic.authoring.definition import Workflow
from atomic.control.caller import Caller
from atomic.control.host import Elsewhere, Host, Hosted, summary_of
from atomic.control.moving import bring_here, check_belongs_here, source_here
from atomic.edits.interface import USUAL_CODE, CodeWish
from atomic.journal.codec import Codec
from atomic.journal.events import Event, RecordedError, RunChanged, RunCreated, SourceMoved
from atomic.journal.file_events import FilesPolicy
from atomic.journal.replay import finished_after
from atomic.journal.state import RunState, fold
from atomic.journal.store import Lease
from atomic.values.budget import Budget, layered, triggered_budget
from atomic.values.checking import check
from atomic.values.errors import (
    AtomicError,
    InvalidInput,
    WorkflowRunNotResumableError,
    WorkflowStageResumeUnsupportedError,
)
from atomic.values.setting_keys import unknown_keys


def find_definition(host: Host, workflow: Workflow[Any] | str, agent: str | None) -> Workflow[Any]:
    """Return the workflow that a name or a file means, or the one that the program hands in."""
    if not isinstance(workflow, Workflow):
        return host.registry().find(check(workflow, str, "workflow"), host.cwd, agent)
    from atomic.edits.versions import Versions  # Like the rest of `edits`, it is needed only to host a run.

    if not Versions.is_read_by_atomic(workflow):
        host.handed_in[workflow.name, str(workflow.source) if workflow.source else None] = workflow
    return workflow


def first_event(
    host: Host,
    caller: Caller,
    workflow: Workflow[Any],
    inputs: Mapping[str, object] | None,
    *,
    model: str | None,
    agent: str | None,
    label: str | None = None,
    key: str | None = None,
) -> RunCreated:
    """Check a launch, and return the event that creates its run. Nothing is stored yet."""
    if not host.definitions:
        _report_unknown_settings(host)
    check_agent_and_model(host, workflow, agent, model)
    if key == "":
        raise InvalidInput("A launch key cannot be empty.")
    checked_inputs = workflow.check_inputs({} if inputs is None else inputs)
    created = RunCreated(
        at=host.services.clock(),
        run_id=str(uuid.uuid4()),
        name=workflow.name,
        project=host.project,
        root=str(host.root) if host.settings.project_name else None,
        cwd=str(host.cwd),
        inputs=Codec(workflow.namespace).encode(checked_inputs),
        source=str(workflow.source) if workflow.source else None,
        variant=workflow.agent,
        model=model,
        agent=agent,
        label=label,
        key=key,
        origin=caller.origin,
        session=caller.session,
        tool_limit=caller.tool_limit,
    )
    if workflow.verify:
        workflow.verify(host.services, created)
    return created


def _report_unknown_settings(host: Host) -> None:
    """Report settings that Atomic does not know. It comes before the first run, as a misspelt `budget` is no cap."""
    for layer in host.settings.layers:
        for problem in unknown_keys(layer.values):
            host.services.diagnose(layer.source, problem)


def check_agent_and_model(host: Host, workflow: Workflow[Any], agent: str | None, model: str | None) -> None:
    """Raise `InvalidInput` if a launch's agent or model is unknown. An external agent judges its model itself."""
    chosen_agent = agent or workflow.agent or host.settings.get("defaultAgent", str, None)
    if chosen_agent not in (None, "atomic"):
        from atomic.agent.external.table import check_agent

        check_agent(host.settings, str(chosen_agent))
    elif model and model != "auto":
        check_model(host, model)


def check_model(host: Host, model: str) -> None:
    """Raise `InvalidInput` if no provider has this model."""
    try:
        host.services.catalog.resolve(model)
    except InvalidInput:
        raise
    except AtomicError:
        return  # A missing key blocks the run at its first stage, which a login then continues.


async def launch(
    host: Host,
    caller: Caller,
    workflow: Workflow[Any],
    created: RunCreated,
    *,
    budget: Budget | None,
    queue: bool,
    facts: Sequence[Event] = (),
    needs_trust: bool = False,
    forked_from: RunState | None = None,
) -> None:
    """Commit a new run, and host it unless it is to be queued. `facts` are committed with its creation.

    `needs_trust` says that only the project's trust led to the workflow, where the search for it does not show that.
    `forked_from` saves reading a fork's source again, and must be a state that no longer changes.
    Raises `DuplicateKey` if another run has its launch key.
    """
    from atomic.edits.versions import Versions

    if budget:
        check(budget, Budget | None, "budget")
    source = host.feature(Versions).source_of(workflow)
    if source:
        created.code = msgspec.structs.replace(source.code, needs_trust=True) if needs_trust else source.code
    started = _running_event(host, caller, workflow, created, "start", budget or None)
    if queue:
        started = RunChanged(started.at, "pending", budget=started.budget, chosen=budget)
    host.definitions[workflow.name, created.source] = workflow
    with host.reserving(created.run_id), trio.CancelScope(shield=True):
        host.listen()
        log = RunLog.create(host.writer, Lease(created.run_id, host.owner), created)
        if source:
            log.keep_with_next_commit(source.packed)
        if log.state.group:
            log.join_group_with_next_commit(log.state.group)
        for event in (*facts, started):
            log.append(event)
        if queue:
            log.release_with_next_commit(*summary_of(fold([created, *facts, started])))
        await log.flushed()
        if not queue:
            host.start_run(log, workflow, caller.session, await lineage_of(log, host.services, forked_from))


def _running_event(
    host: Host,
    caller: Caller,
    workflow: Workflow[Any],
    created: RunCreated,
    action: Literal["start", "resume"],
    chosen: Budget | None,
) -> RunChanged:
    """Return the event that sets a run going. Its caps are the operator's, else the workflow's or the settings'."""
    defaults = [layer.get("budget", Budget) for layer in host.settings.layers]
    if created.trigger:
        defaults.insert(0, triggered_budget(workflow.budget, layered(*defaults)))
    budget = layered(chosen, workflow.budget, *defaults)
    return RunChanged(host.services.clock(), "running", action, caller.actor, budget=budget, chosen=chosen)


async def take_up(
    host: Host,
    caller: Caller,
    log: RunLog,
    request: Resume,
    folder: Path | None = None,
    files: FilesPolicy = "check",
    *,
    code: CodeWish = USUAL_CODE,
    may_start: Callable[[], bool] | None = None,
) -> RequestOutcome:
    """Host a stored run, whose lease the caller holds. With `folder`, the run moves there.

    `may_start` is asked once the run has code to go on with, and before its files are made ready.
    """
    from atomic.edits.choosing import choose_code

    state = log.state
    _check_resumable(host, state, request, folder)
    moved_source = source_here(host, state)
    choice = await choose_code(host, caller, state, code)
    workflow = choice.workflow
    if workflow is None:
        return await _block(host, caller, log, choice.block)
    if may_start and not may_start():
        return RequestOutcome("resume", state.run_id, "noop", f"Run {state.run_id[:8]} was not taken up.", log.status)
    await _take_turn_in_group(host, state)
    await bring_here(host, log, folder, files)
    if moved_source:
        log.append(SourceMoved(host.services.clock(), moved_source))
    if request.message:
        for stage in stages_to_resume(state):
            log.append(steering(stage, request.message, "next_turn", caller.actor, at=host.services.clock()))
    has_run_before = state.work.banked or state.work.since
    chosen = layered(request.budget, state.chosen)
    running = _running_event(host, caller, workflow, state.created, "resume" if has_run_before else "start", chosen)
    log.append(running)
    if choice.new_source:
        log.keep_with_next_commit(choice.new_source.packed)
    for event in choice.events:
        log.append(event)
    await log.flushed()
    host.start_run(log, workflow, caller.session, await lineage_of(log, host.services), choice.events)
    return RequestOutcome("resume", state.run_id, "running", f"Run {state.run_id[:8]} is running.", "running")


async def _take_turn_in_group(host: Host, state: RunState) -> None:
    """Raise `WorkflowRunNotResumableError` if the run has a group, and another run of it is ahead."""
    if state.group and (ahead := await in_thread(host.store.take_turn, state.run_id, state.group)):
        raise WorkflowRunNotResumableError(
            f"Run {state.run_id[:8]} waits for run {ahead[:8]}, because the runs of a group work one at a time. "
            f"Let that one end, or end it: atomic cancel {ahead[:8]}",
            state.run_id,
        )


async def _block(host: Host, caller: Caller, log: RunLog, error: RecordedError | None) -> RequestOutcome:
    """Record that a run was taken up, and that no code replays its history. Its gates and its answers stay."""
    state = log.state
    now = host.services.clock()
    events: list[Event] = [
        RunChanged(now, "running", "resume", caller.actor, budget=state.budget, chosen=state.chosen),
        RunChanged(now, "blocked", error=error),
    ]
    for event in events:
        log.append(event)
    await log.flushed()
    host.announce(state, events)
    return RequestOutcome("resume", state.run_id, "ok", error.message if error else "", "blocked")


def _check_resumable(host: Host, state: RunState, request: Resume, folder: Path | None) -> None:
    run_id, short_id = state.run_id, state.run_id[:8]
    if state.final:
        raise WorkflowRunNotResumableError(f"Run {short_id} has ended: it is {state.status}.", run_id)
    if state.created.trial and not host.services.forge_stand_in:  # Here its pull requests would be real.
        raise WorkflowRunNotResumableError(
            f"Run {short_id} is a trial of an eval. To continue it, run the same `atomic eval` again.", run_id
        )
    if folder is None:
        check_belongs_here(host, state)
    if request.step:
        raise WorkflowStageResumeUnsupportedError(f"No process has run {short_id}, so it resumes as a whole.", run_id)
    if pair := finished_after(state, state.retry):
        failed, later = pair
        raise WorkflowRunNotResumableError(
            f"Run {short_id} cannot try step {failed.start.name!r} again, "
            f"because step {later.start.name!r} has since acted on its failure.\n"
            f"Start over from there with: atomic fork {short_id} --from {state.node_id(failed)}",
            run_id,
        )


def resume_when_block_ends(host: Host, hosted: Hosted) -> None:
    """Try a blocked run again when its block ends, as a rate limit does, unless someone has acted meanwhile."""
    blocked = hosted.log.state.last
    if blocked.status == "blocked" and blocked.until and not host.closed:
        caller = Caller(session=hosted.session)
        host.supervisor.start(functools.partial(_resume_later, host, caller, hosted.log.state.run_id, blocked))


async def _resume_later(host: Host, caller: Caller, run_id: str, blocked: RunChanged) -> None:
    assert blocked.until
    await trio.sleep(max(0, blocked.until - host.services.clock()))
    with contextlib.suppress(Elsewhere):
        async with host.claiming(run_id) as held:
            if not isinstance(held, Hosted) and held.state.last == blocked:
                await take_up(host, caller, held, Resume())
