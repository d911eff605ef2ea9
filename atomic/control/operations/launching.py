"""Operations that start a run, or continue one."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from atomic.actors.journal_writer import DuplicateKey, RunLog, in_thread
from atomic.actors.requests import RequestOutcome, Resume
from atomic.authoring.definition import Workflow
from atomic.control.caller import Caller
from atomic.control.host import Elsewhere, Host
from atomic.control.launching import find_definition, first_event, launch, take_up
from atomic.control.moving import release_unless_files_are_ready
from atomic.control.operations.declaring import (
    AgentName,
    Caps,
    Inputs,
    Label,
    LaunchKey,
    ModelName,
    Queue,
    RunId,
    WorkflowName,
    operation,
)
from atomic.control.views import RunView
from atomic.edits.interface import USUAL_CODE, CodeWish
from atomic.journal.codec import Codec, plain
from atomic.journal.events import RunCreated
from atomic.journal.file_events import FilesPolicy
from atomic.journal.replay import digest
from atomic.journal.store import Owner
from atomic.values.budget import Budget
from atomic.values.checking import check
from atomic.values.errors import (
    AtomicError,
    InvalidInput,
    NotStorable,
    WorkflowRunNotResumableError,
    WorkflowRunOwnershipError,
)

if TYPE_CHECKING:
    from atomic.control.rehearsal import Rehearsal


async def start(
    host: Host,
    caller: Caller,
    workflow: Workflow[Any] | str,
    inputs: Mapping[str, object] | None = None,
    *,
    model: str | None = None,
    agent: str | None = None,
    label: str | None = None,
    key: str | None = None,
    budget: Budget | None = None,
    queue: bool = False,
) -> str:
    """Start a run in the background, and return its id once the journal has it.

    Args:
        workflow: A workflow, or its name, `file.py`, `file.py:name` or `plan.toml`.
        inputs: The workflow's inputs, by name.
        model: The model of stages that name none.
        agent: The external agent of stages that name none.
        label: What to call the run in lists.
        key: Makes the launch idempotent. The same key gives the same run, and continues it if its process has gone.
        budget: Caps for the whole run.
        queue: Leave the run pending, for a worker or `resume`.

    Raises:
        WorkflowNotFound: No workflow has that name.
        InvalidInput: An input is wrong, or the key belongs to a run with other inputs. No run is made.
    """
    definition = find_definition(host, workflow, agent)
    created = first_event(host, caller, definition, inputs, model=model, agent=agent, label=label, key=key)
    if key:
        created.given_digest = _digest_of_given(definition, inputs or {})
    try:
        await launch(host, caller, definition, created, budget=budget, queue=queue)
    except DuplicateKey:
        return await _run_with_same_key(host, caller, created, queue)
    return created.run_id


def _digest_of_given(workflow: Workflow[Any], inputs: Mapping[str, object]) -> str | None:
    """Return the hash of a launch's inputs as they were given, or `None` if only their checked form can be stored."""
    try:
        return digest(Codec(workflow.namespace).encode(dict(inputs)))
    except NotStorable:
        return None


def _has_same_inputs(stored: RunCreated, asked: RunCreated) -> bool:
    """Return whether two launches gave the same inputs, or inputs that came to the same once they were checked.

    The checked inputs alone cannot tell, because a default such as an id or a time is generated anew for each launch.
    """
    if asked.given_digest is not None and asked.given_digest == stored.given_digest:
        return True
    return bool(plain(stored.inputs) == plain(asked.inputs))


async def _run_with_same_key(host: Host, caller: Caller, asked: RunCreated, queue: bool) -> str:
    state, owner = await host.state_of(str(asked.key))
    belongs = f"The key {asked.key!r} belongs to run {state.run_id[:8]}"
    if state.created.name != asked.name:
        raise InvalidInput(f"{belongs}, which has the workflow {state.created.name!r}.")
    if not _has_same_inputs(state.created, asked):
        raise InvalidInput(f"{belongs}, which has other inputs.")
    if not owner and not queue and state.status in ("pending", "running", "waiting"):
        try:
            await resume(host, caller, state.run_id)
        except (WorkflowRunOwnershipError, WorkflowRunNotResumableError):
            return state.run_id  # Another launch with this key got there first.
    return state.run_id


async def rehearse(
    host: Host,
    caller: Caller,
    workflow: Workflow[Any] | str,
    inputs: Mapping[str, object] | None = None,
    *,
    model: str | None = None,
    agent: str | None = None,
) -> "Rehearsal":
    """Make a dry run: the workflow's body, with stand-in results. It calls no model, tool or shell, and stores nothing.

    The arguments and errors are those of `start`. The result is `failed` if the dry run found a mistake.
    """
    from atomic.control import rehearsal

    definition = find_definition(host, workflow, agent)
    created = first_event(host, caller, definition, inputs, model=model, agent=agent)
    return await rehearsal.rehearse(host, definition, created)


@operation(mutates=True)
async def run(
    host: Host,
    caller: Caller,
    workflow: WorkflowName,
    inputs: Inputs = None,
    *,
    model: ModelName = None,
    agent: AgentName = None,
    label: Label = None,
    key: LaunchKey = None,
    budget: Caps = None,
    queue: Queue = False,
    dry_run: Annotated[bool, "Only rehearse it, with stand-in results, to find mistakes at no cost"] = False,
) -> RunView:
    """Start a workflow. It goes on in the background."""
    if dry_run:
        return await rehearse(host, caller, workflow, inputs, model=model, agent=agent)
    run_id = await start(
        host, caller, workflow, inputs, model=model, agent=agent, label=label, key=key, budget=budget, queue=queue
    )
    return host.view(*await host.state_of(run_id))


@operation(mutates=True)
async def resume(
    host: Host,
    caller: Caller,
    run_id: RunId,
    *,
    stage_id: Annotated[str | None, "Only this paused stage"] = None,
    message: Annotated[str | None, "Words for the stages that were stopped"] = None,
    budget: Caps = None,
    cwd: Annotated[str | None, "Move the run to this folder, such as another checkout"] = None,
    restore_files: Annotated[bool, "First bring back the run's branch, commits and changes to files"] = False,
    shared: Annotated[bool, "Restore files that may hold someone else's work too"] = False,
    keep_files: Annotated[bool, "Go on with the branch and the files as they are"] = False,
    latest: Annotated[bool, "Use today's code, or refuse"] = False,
    accept: Annotated[list[str] | None, "Use today's code, and keep these steps' results though they differ"] = None,
    stored: Annotated[bool, "Use the code that the run last ran on, or refuse"] = False,
) -> RequestOutcome:
    """Continue a paused, blocked, failed, waiting or crashed run, without repeating finished work."""
    request = Resume(caller.actor, stage_id, message, budget)
    files = _files_policy(restore_files, keep_files, shared)
    folder = _folder_in_project(host, cwd) if cwd else None
    code = CodeWish(latest, check(accept, tuple[str, ...], "accept") if accept else (), stored)
    run_id = await host.resolve(run_id)
    host.listen()
    if code != USUAL_CODE:
        await _let_go_for_other_code(host, caller, run_id, code)
    await release_unless_files_are_ready(host, run_id, files)

    async def take_up_here(log: RunLog) -> RequestOutcome:
        if caller.forwarded:
            raise Elsewhere(run_id, host.owner)  # The process that asked is the one to take it up.
        return await take_up(host, caller, log, request, folder, files, code=code)

    try:
        outcome = await host.request(run_id, request, take_up_here)
    except Elsewhere as elsewhere:
        # An owner that is at work may be too busy to say so itself.
        if caller.forwarded or stage_id or budget or await _has_stopped_work(host, run_id):
            raise
        raise _already_owned(run_id, elsewhere.owner) from None
    if caller.forwarded and outcome.status == "noop":
        raise _already_owned(run_id, host.owner)
    return outcome


async def _let_go_for_other_code(host: Host, caller: Caller, run_id: str, code: CodeWish) -> None:
    """If this process has the run, let it go, since a body cannot change its code. A refusal leaves it here."""
    from atomic.edits.choosing import choose_code

    hosted = host.runs.value.get(run_id)
    if hosted is None:
        return
    if hosted.log.status == "waiting":
        await choose_code(host, caller, hosted.log.state, code)
        await hosted.let_go("unload")
    if not hosted.stopping:
        raise WorkflowRunOwnershipError(
            f"Run {run_id[:8]} is {hosted.log.status} in process {host.owner.pid}, where its code cannot change. "
            f"Stop it first: atomic quit {run_id[:8]}",
            run_id,
        )
    await hosted.wait_until_released()


def _files_policy(restore_files: bool, keep_files: bool, shared: bool) -> FilesPolicy:
    if restore_files and keep_files:
        raise InvalidInput("Either restore the run's files, or keep them as they are.")
    if restore_files:
        return "restore with shared" if shared else "restore"
    if shared:
        raise InvalidInput("--shared goes with --restore-files.")
    return "keep" if keep_files else "check"


def _folder_in_project(host: Host, cwd: str) -> Path:
    folder = (host.cwd / cwd).resolve()
    if not (folder.is_dir() and folder.is_relative_to(host.root)):
        raise InvalidInput(f"{folder} is no folder of this project, {host.root}.")
    return folder


async def _has_stopped_work(host: Host, run_id: str) -> bool:
    """Tell whether the run, or one of its stages, has something to resume."""
    state, _ = await host.state_of(run_id)
    return state.status != "running" or any(node.status == "paused" for node in state.nodes)


def _already_owned(run_id: str, owner: Owner) -> WorkflowRunOwnershipError:
    holder = f"Process {owner.pid} on {owner.host} has run {run_id[:8]}"
    return WorkflowRunOwnershipError(f"{holder}. Follow it with: atomic wait {run_id[:8]}", run_id)


async def interrupted(host: Host, caller: Caller) -> list[str]:
    """Return the ids of this project's runs that lost their process while they were at work."""
    listings = await in_thread(host.store.list_runs, host.project, ["running"], sys.maxsize)
    return [listing.run_id for listing in listings if not listing.owner]


async def recover(host: Host, caller: Caller) -> list[str]:
    """Resume the interrupted runs, and return the ids of those that went on. The others get a diagnostic."""
    resumed = []
    for run_id in await interrupted(host, caller):
        try:
            await resume(host, caller, run_id)
        except AtomicError as error:
            host.services.diagnose(run_id, str(error))
        else:
            resumed.append(run_id)
    return resumed
