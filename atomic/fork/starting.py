"""Starts a fork, or its dry run. Both begin by judging the files in the same way."""

from typing import Any

import attrs

from atomic.actors.journal_writer import DuplicateKey, in_thread
from atomic.authoring.definition import Workflow
from atomic.control.caller import Caller
from atomic.control.host import Host
from atomic.control.launching import launch
from atomic.fork import planning
from atomic.fork.report import Forked, StaleStep, describe_stale, eligibility
from atomic.journal.events import RunCreated, RunFact, Summarized
from atomic.journal.fork_events import ForkPlan, ForkPlanned
from atomic.journal.state import RunState
from atomic.values.budget import Budget
from atomic.values.errors import InvalidInput, StaleSteps
from atomic.workspace.checkpoint_store import free_checkpoints


@attrs.frozen
class ForkRequest:
    """A fork that has been asked for. `created` is to be its first event, and `plan` knows nothing of files yet."""

    source: RunState
    workflow: Workflow[Any]
    created: RunCreated
    plan: ForkPlan
    restore_files: bool
    rerun: bool
    keep_files: bool


async def dry_run(host: Host, request: ForkRequest) -> Forked:
    """Return the forecast of a fork, and leave nothing behind."""
    from atomic.fork.forecast import forecast

    source, created = request.source, request.created
    try:
        prepared = await planning.on_todays_files(host, source, created, request.plan, rerun=request.rerun)
    finally:
        free_checkpoints(created.run_id)
    return await forecast(host, request.workflow, created, source, prepared)


async def start(host: Host, caller: Caller, request: ForkRequest, *, budget: Budget | None, queue: bool) -> Forked:
    """Start a fork, or find the one that has its key. Raises `StaleSteps` if someone must first say what to reuse."""
    source, created, plan = request.source, request.created, request.plan
    stale: tuple[StaleStep, ...] = ()
    with_its_key = await in_thread(host.store.find, created.key, host.project) if created.key else []
    if not with_its_key:
        try:
            prepared = await _prepare(host, request)
            plan, stale = prepared.plan, prepared.stale
            facts: list[RunFact] = [*prepared.facts, ForkPlanned(created.at, plan)]
            if source.summary:
                facts.append(Summarized(created.at, source.summary.text, source.summary.through))
            needs_trust = source.needs_trust and created.source == source.source
            await launch(
                host,
                caller,
                request.workflow,
                created,
                budget=budget,
                queue=queue,
                facts=facts,
                needs_trust=needs_trust,
                forked_from=source if source.final and not host.has(source.run_id) else None,
            )
        except Exception as error:
            free_checkpoints(created.run_id)
            if not isinstance(error, DuplicateKey):
                raise
    fork, owner = await host.state_of(created.key or created.run_id)
    if fork.created.forked_from != source.run_id:
        raise InvalidInput(f"The key {created.key!r} belongs to a run that is no fork of {source.run_id[:8]}.")
    view = host.view(fork, owner)
    may_reuse = await in_thread(eligibility, source, plan, created, stale)
    return Forked(**attrs.asdict(view, recurse=False), eligibility=may_reuse)


async def _prepare(host: Host, request: ForkRequest) -> planning.Preparation:
    source, created = request.source, request.created
    if host.store.location == ":memory:":
        host.services.shared_folders.free_on_close(created.run_id)
    if request.restore_files:
        prepared = await planning.on_restored_files(host, source, created, request.plan)
    else:
        prepared = await planning.on_todays_files(host, source, created, request.plan, rerun=request.rerun)
    if prepared.stale and not (request.keep_files or request.plan.only_last):
        raise StaleSteps(describe_stale(prepared.stale), {step.index: step.reason for step in prepared.stale})
    if source.files.reads:
        await in_thread(planning.share_checkpoints, source, created.run_id)
    return prepared
