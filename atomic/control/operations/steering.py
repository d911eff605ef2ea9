"""Operations that act on a run wherever it is."""

import contextlib
import os
import shutil
from collections.abc import Callable
from typing import Annotated, Literal

import attrs
import trio

from atomic.actors.core import ActorGone
from atomic.actors.journal_writer import delete_run, in_thread, read_state
from atomic.actors.requests import (
    ActOnTask,
    AnswerGate,
    FailedRun,
    FindWidget,
    Halt,
    ListTasks,
    RequestOutcome,
    Steer,
    SwitchModel,
    TaskView,
    Withdraw,
)
from atomic.control.caller import Caller
from atomic.control.host import Elsewhere, Host
from atomic.control.operations.declaring import (
    OptionalRunId,
    RunId,
    StageId,
    operation,
)
from atomic.control.operations.plans import wake_waiting_nodes
from atomic.journal.selectors import find_step
from atomic.journal.statuses import RunStatus
from atomic.journal.store import Owner
from atomic.system.folders import run_folder
from atomic.values.errors import (
    AtomicError,
    InvalidInput,
    WorkflowRunControlError,
    WorkflowRunOwnershipError,
    WorkflowRunStorageError,
)
from atomic.values.plurals import counted
from atomic.values.records import Json, to_json

Step = Annotated[str | None, "Only this stage or tool node, by name or id"]
All = Annotated[bool, "Every active run: a program's own, or on the command line, this project's"]


@operation(mutates=True)
async def answer(
    host: Host,
    caller: Caller,
    run_id: RunId,
    response: Annotated[Json, "The answer. A confirm takes yes, no, true or false"],
    *,
    prompt_id: Annotated[str | None, "The question's id or name. Give the id, so that no other is answered"] = None,
) -> RequestOutcome:
    """Answer an open question, and record who did."""
    outcome = await host.request(run_id, AnswerGate(prompt_id, response, caller.actor))
    if outcome.next_step:
        project = (await host.find(outcome.run_id)).project
        if os.path.isabs(project) and not os.path.isdir(project):
            message = f"{outcome.message} The run's project, {project}, is gone, so resume it in its new folder."
            return attrs.evolve(outcome, message=message, next_step=f"{outcome.next_step} --cwd .")
    return outcome


@operation(mutates=True)
async def steer(
    host: Host,
    caller: Caller,
    run_id: RunId,
    stage_id: StageId,
    message: Annotated[str, "What to tell the agent"],
    *,
    follow_up: Annotated[bool, "Deliver it when the agent would stop, and not before its next turn"] = False,
) -> RequestOutcome:
    """Tell an unfinished stage something. The message is in the journal, so a crash does not lose it."""
    outcome = await host.request(run_id, Steer(stage_id, message, "after" if follow_up else "next_turn", caller.actor))
    await wake_waiting_nodes(host, caller, outcome.run_id, stage_id)
    return outcome


@operation(mutates=True)
async def withdraw(host: Host, caller: Caller, run_id: RunId, stage_id: StageId) -> list[str]:
    """Take back what you have told a stage and its agent has not yet read. Gives those messages."""
    return await host.request(run_id, Withdraw(stage_id, caller.actor))


@operation(mutates=True)
async def switch(
    host: Host, caller: Caller, run_id: RunId, stage_id: StageId, model: Annotated[str, "A model, as provider/id"]
) -> str:
    """Have a live or paused stage use another model, from its next request on."""
    return await host.request(run_id, SwitchModel(stage_id, model))


@operation()
async def tasks(
    host: Host,
    caller: Caller,
    run_id: RunId,
    stage_id: StageId,
    task_id: Annotated[str | None, "Only this task, with its output"] = None,
) -> list[TaskView]:
    """List a live stage's background commands and subagents."""
    state, owner = await host.state_of(run_id)
    if owner is None:  # Taking the run, only to find that it has no tasks, could keep another process from it.
        find_step(state, stage_id, prefer_live=True)
        return []
    return await host.request(state.run_id, ListTasks(stage_id, task_id))


@operation(mutates=True)
async def task(
    host: Host,
    caller: Caller,
    run_id: RunId,
    stage_id: StageId,
    task_id: Annotated[str, "A task's id"],
    *,
    line: Annotated[str | None, "A line for a command's input"] = None,
    cancel: Annotated[bool, "Stop the task"] = False,
) -> str:
    """Send a line to a live stage's background task, or cancel it."""
    if cancel == (line is not None):
        raise InvalidInput("Either give the task a line, or cancel it.")
    return await host.request(run_id, ActOnTask(stage_id, task_id, line))


async def find_widget(host: Host, caller: Caller, run_id: str, name: str) -> Callable[..., object] | None:
    """Return the widget factory of a `ctx.ui.custom` question, or `None` unless this runtime has the run.

    `run_id` is the run's whole id, and `name` is the question's `initial`.
    """
    if run_id not in host.runs.value:
        return None
    with contextlib.suppress(Elsewhere):
        return await host.request(run_id, FindWidget(name))
    return None


@operation(mutates=True)
async def pause(
    host: Host, caller: Caller, run_id: OptionalRunId = None, *, stage_id: Step = None, all: All = False
) -> RequestOutcome:
    """Hold a run in its process. Agents stop at once, running tool nodes finish, and nothing new starts."""
    return await _halt(host, caller, "pause", run_id, stage_id, all)


@operation(mutates=True)
async def quit(
    host: Host, caller: Caller, run_id: OptionalRunId = None, *, stage_id: Step = None, all: All = False
) -> RequestOutcome:
    """Stop a run, and leave it paused for any process to resume."""
    return await _halt(host, caller, "quit", run_id, stage_id, all)


@operation(mutates=True)
async def cancel(
    host: Host, caller: Caller, run_id: OptionalRunId = None, *, stage_id: Step = None, all: All = False
) -> RequestOutcome:
    """Stop a run for good. Aimed at one step, it raises an error there that the workflow can catch."""
    return await _halt(host, caller, "cancel", run_id, stage_id, all)


_STOPPED_AT_ONCE = 64
_STOPS = {"pause": pause, "quit": quit, "cancel": cancel}


async def unload(host: Host, caller: Caller, run_id: str) -> bool:
    """Let go of a hosted run if it is waiting, which needs no process, and return whether it was. Its status stays."""
    hosted = host.runs.value.get(run_id)
    with contextlib.suppress(ActorGone):
        return hosted is not None and (await hosted.ref.ask(Halt("unload"))).status == "ok"
    return False


async def _halt(
    host: Host,
    caller: Caller,
    action: Literal["pause", "quit", "cancel"],
    run_id: str | None,
    step: str | None,
    every: bool,
) -> RequestOutcome:
    if every and (run_id or step):
        raise InvalidInput(f"{action} takes either one run, or all, and all takes no stage.")
    if every:
        return await _halt_each(host, caller, action, await _active(host, caller))
    if not run_id:
        raise InvalidInput(f"Name the run to {action}, or all.")
    return await host.request(run_id, Halt(action, caller.actor, step))


async def _active(host: Host, caller: Caller) -> list[str]:
    if not caller.whole_project:
        mine = caller.session
        return [run_id for run_id, hosted in host.runs.value.items() if mine is None or hosted.session == mine]
    statuses: list[RunStatus] = ["pending", "running", "waiting", "paused", "blocked"]
    return [each.run_id for each in await in_thread(host.store.list_runs, host.project, statuses, 1 << 31)]


async def _halt_each(host: Host, caller: Caller, action: str, run_ids: list[str]) -> RequestOutcome:
    stopped: list[RequestOutcome] = []
    failed: list[FailedRun] = []

    async def work() -> None:
        while run_ids:
            run_id = run_ids.pop()
            try:
                outcome = await _STOPS[action](host, caller, run_id)
                if outcome.status != "noop":
                    stopped.append(outcome)
            except AtomicError as error:
                failed.append(FailedRun(run_id, f"{action}_failed", str(error)))

    async with trio.open_nursery() as nursery:
        for _ in range(min(len(run_ids), _STOPPED_AT_ONCE)):
            nursery.start_soon(work)
    verb = "Cancelled" if action == "cancel" else "Paused"
    problems = "".join(f"\nRun {each.run_id[:8]} is still active: {each.message}" for each in failed)
    if failed and not stopped:
        raise WorkflowRunControlError(f"No run was stopped.{problems}", failed_runs=to_json(failed))
    if not stopped:
        return RequestOutcome(action, "--all", "noop", f"There is no run to {action}.")
    return RequestOutcome(
        action=action,
        run_id="--all",
        status="partial" if failed else stopped[0].status,
        message=f"{verb} {counted(len(stopped), 'run')}.{problems}",
        cancelled_tools=tuple(tool for each in stopped for tool in each.cancelled_tools),
        abandoned_tools=tuple(tool for each in stopped for tool in each.abandoned_tools),
        failed_runs=tuple(failed),
    )


@operation(mutates=True)
async def delete(host: Host, caller: Caller, run_id: RunId) -> RequestOutcome:
    """Remove a run that no process has, with its conversations, its stored files and its clean worktrees."""
    from atomic.actors.chat.store import ChatStore
    from atomic.control.cleaning import clear_leftovers
    from atomic.workspace.checkpoint_store import free_checkpoints
    from atomic.workspace.released_changes import forget_released_snapshots

    run_id = await host.resolve(run_id)
    lease = await in_thread(host.store.claim, run_id, host.owner)
    if isinstance(lease, Owner):
        raise WorkflowRunOwnershipError(f"Process {lease.pid} has run {run_id[:8]}. Quit it first.", run_id)
    kept = ""
    with trio.CancelScope(shield=True):
        with contextlib.suppress(WorkflowRunStorageError):  # A damaged run can be deleted too.
            state = await in_thread(read_state, host.store, run_id)
            await in_thread(forget_released_snapshots, state)
            await clear_leftovers(state, host.services, thorough=True)
            left = [tree.path for tree in state.files.worktrees.values() if os.path.isdir(tree.path)]
            kept = "".join(f"\nIts uncommitted work or ignored output is kept in {path}" for path in left)
        await ChatStore.in_journal(host.writer, host.owner, run_id, host.services.clock).clear()
        if lease:
            await in_thread(delete_run, host.store, lease)
    shutil.rmtree(run_folder(run_id), ignore_errors=True)
    await in_thread(free_checkpoints, run_id)
    return RequestOutcome("delete", run_id, "ok", f"Run {run_id[:8]} is deleted.{kept}")
