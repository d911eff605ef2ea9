"""Operations that make a new run from an old one."""

import contextlib
import shlex
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from atomic.authoring.definition import Workflow
from atomic.control.caller import Caller
from atomic.control.host import Host
from atomic.control.launching import find_definition, first_event
from atomic.control.operations.declaring import (
    AgentName,
    Caps,
    Inputs,
    Label,
    LaunchKey,
    ModelName,
    Queue,
    RestoreFiles,
    RunId,
    operation,
)
from atomic.control.views import RunView
from atomic.journal.changes import CHECKOUT
from atomic.journal.codec import Codec
from atomic.journal.events import RunCreated
from atomic.journal.relocation import inputs_of
from atomic.values.budget import Budget, layered
from atomic.values.checking import check
from atomic.values.errors import InvalidInput, WorkflowRunNotFoundError
from atomic.values.records import Json

if TYPE_CHECKING:
    from atomic.fork.report import Forked, ForkReport


@operation(mutates=True)
async def fork(
    host: Host,
    caller: Caller,
    run_id: RunId,
    inputs: Inputs = None,
    *,
    workflow: Annotated[str | None, "Another definition: a name, file.py, file.py:name or plan.toml"] = None,
    from_step: Annotated[str | None, "Run this step and those after it, even if they are unchanged"] = None,
    until_step: Annotated[str | None, "Stop after this step, with its result as the run's"] = None,
    only_step: Annotated[str | None, "Run this step and stop. All others keep their results, changed or not"] = None,
    stage_models: Annotated[dict[str, str] | None, "Other models for some stages, by a stage's name or a glob"] = None,
    retry_failed: Annotated[bool, "Also run the steps whose errors the workflow caught"] = False,
    restore_files: RestoreFiles = False,
    rerun: Annotated[bool, "Run the steps again that may be stale, because others have changed files since"] = False,
    keep_files: Annotated[bool, "Reuse the steps that may be stale"] = False,
    replies: Annotated[dict[int, Json] | None, "Answers by step index, for questions that are unchanged"] = None,
    model: ModelName = None,
    agent: AgentName = None,
    label: Label = None,
    key: LaunchKey = None,
    budget: Caps = None,
    queue: Queue = False,
    dry_run: Annotated[bool, "Only tell which steps would be reused, and why the others would run"] = False,
) -> RunView:
    """Start a new run from an old one, reusing its unchanged steps. Inputs that are left out stay as they were."""
    return await start_fork(
        host,
        caller,
        run_id,
        inputs,
        workflow=workflow,
        from_step=from_step,
        until_step=until_step,
        only_step=only_step,
        stage_models=stage_models,
        retry_failed=retry_failed,
        restore_files=restore_files,
        rerun=rerun,
        keep_files=keep_files,
        replies=replies,
        model=model,
        agent=agent,
        label=label,
        key=key,
        budget=budget,
        queue=queue,
        dry_run=dry_run,
    )


async def start_fork(
    host: Host,
    caller: Caller,
    run_id: str,
    inputs: Mapping[str, object] | None = None,
    *,
    workflow: Workflow[Any] | str | None = None,
    keep_inputs: bool = True,
    from_step: str | None = None,
    until_step: str | None = None,
    only_step: str | None = None,
    stage_models: Mapping[str, str] | None = None,
    retry_failed: bool = False,
    restore_files: bool = False,
    rerun: bool = False,
    keep_files: bool = False,
    replies: Mapping[int, Json] | None = None,
    model: str | None = None,
    agent: str | None = None,
    label: str | None = None,
    key: str | None = None,
    budget: Budget | None = None,
    queue: bool = False,
    dry_run: bool = False,
    on_created: Callable[[RunCreated], None] | None = None,
) -> "Forked":
    """Start a fork as `fork` does, and return it with what it may reuse.

    Without `keep_inputs`, the inputs that are left out have their defaults. Raises `StaleSteps`, and makes no run, if
    others have changed files that a step could have read, and neither `rerun` nor `keep_files` says what to do.
    `on_created` is for Atomic's own use: it may change the fork's first event before anything is made.
    """
    from atomic.fork import planning, starting

    if rerun and keep_files:
        raise InvalidInput("Give --rerun or --keep-files, not both.")
    if only_step and (from_step or until_step or retry_failed or rerun or replies):
        raise InvalidInput("--only runs one step, so it cannot go with --from, --until, --retry-failed or --rerun.")
    if dry_run and restore_files:
        raise InvalidInput("A dry run makes no worktree, so it cannot judge --restore-files.")
    source, _ = await host.state_of(run_id)
    old = source.created
    found = await definition_for_fork(host, caller, source.run_id, workflow, agent)
    names = {parameter.name for parameter in found.inputs if keep_inputs} - set(inputs or ())
    stored = {name: value for name, value in inputs_of(source).items() if name in names}
    given = {**Codec(found.namespace).decode(stored), **(inputs or {})}
    created = first_event(
        host,
        caller,
        found,
        given,
        model=model or old.model,
        agent=agent or old.agent,
        label=label or old.label,
        key=key,
    )
    created.forked_from = source.run_id
    if on_created:
        on_created(created)
    created.tool_limit = created.tool_limit.narrowed_by(old.tool_limit)
    if old.trigger:  # It has the same inputs from outside, so it keeps the same terms.
        created.trigger = msgspec.structs.replace(old.trigger, group=None)
    if source.root == str(host.root) and not source.files.worktree_named(CHECKOUT):
        created.cwd = old.cwd
    answers = check(replies or {}, dict[int, Any], "replies")
    plan = planning.plan_for(source, only_step or from_step, retry_failed, answers, caller.actor)
    if last_step := only_step or until_step:
        plan = planning.stopping_after(source, plan, last_step, only=bool(only_step))
    models = check(dict(stage_models or {}), dict[str, str], "stage_models")
    planning.check_stage_models(host, source, created, models)
    created.stage_models = models | {name: each for name, each in old.stage_models.items() if name not in models}
    request = starting.ForkRequest(source, found, created, plan, restore_files, rerun, keep_files)
    if dry_run:
        return await starting.dry_run(host, request)
    return await starting.start(host, caller, request, budget=layered(budget, source.chosen), queue=queue)


async def definition_for_fork(
    host: Host, caller: Caller, run_id: str, workflow: Workflow[Any] | str | None = None, agent: str | None = None
) -> Workflow[Any]:
    """Return the workflow that is named, or else the run's own as it is now.

    Raises `InvalidInput` if the run's own steps have edited that, since loading it would run an agent's code.
    """
    from atomic.edits.judging import own_edit_in_todays, todays_definition

    source, _ = await host.state_of(run_id)
    if workflow is not None:
        return find_definition(host, workflow, agent or source.created.agent)
    if own_edit := await own_edit_in_todays(host, source):
        named = shlex.quote(f"{source.source}" if source.plan else f"{source.source}:{source.created.name}")
        run = source.run_id[:8]
        raise InvalidInput(
            f"Run {run} is not forked, because {own_edit}.\n"
            f"Read that edit, and to run it: atomic fork {run} --workflow {named}"
        )
    return todays_definition(host, source, agent)


async def fork_report(host: Host, caller: Caller, run_id: str) -> "ForkReport":
    """Return, step by step, what a fork has reused and why it ran the rest. Raises `InvalidInput` if it is no fork."""
    from atomic.fork import report as reports

    fork, _ = await host.state_of(run_id)
    if not fork.created.forked_from:
        raise InvalidInput(f"Run {fork.run_id[:8]} is no fork.")
    source = None
    with contextlib.suppress(WorkflowRunNotFoundError):  # The source may have been deleted.
        source, _ = await host.state_of(fork.created.forked_from)
    return reports.report(fork, source)
