"""How a request is carried out while no process has the run."""

import time
from collections.abc import Callable
from typing import TypeVar, assert_never, cast

from atomic.actors.core import Ask
from atomic.actors.journal_writer import RunLog
from atomic.actors.outcomes import answered, outcome, stopped, unchanged
from atomic.actors.requests import Answer, Halt, Outcome, Post, Steer
from atomic.actors.steering import skip_downtime, steering, unfinished_stage
from atomic.journal.events import Event, RunChanged
from atomic.journal.selectors import answer_to, find_step
from atomic.journal.statuses import TRANSITIONS, RunStatus

R = TypeVar("R")


async def request_unhosted(
    log: RunLog, request: Ask[R], clock: Callable[[], float], on_commit: Callable[[list[Event]], None]
) -> R:
    """Carry out a request for a run that no process has, and return its reply. The caller holds the lease."""
    assert isinstance(request, Halt | Answer | Steer | Post)
    log.on_commit = on_commit
    return cast(R, await handle_unhosted(log, request))


async def handle_unhosted(log: RunLog, message: Halt | Answer | Steer | Post) -> Outcome:
    """The caller holds the run's lease for just this request."""
    state, now = log.state, time.time()
    if not isinstance(message, Halt):
        skip_downtime(log)
    match message:
        case Answer(prompt, reply, actor):
            log.append(answer := answer_to(state, prompt, reply, actor))
            if state.status == "waiting":
                log.append(RunChanged(now, "pending"))
            await log.flushed()
            return answered(state, state.nodes[answer.step], f"atomic resume {state.run_id[:8]}")
        case Steer(step, text, when, actor):
            log.append(steering(unfinished_stage(state, step), text, when, actor))
            await log.flushed()
            return outcome(state, "steer", "ok", f"Stage {step!r} will get the message when the run resumes.")
        case Post(letter):
            from atomic.actors.mailbox import post_unhosted

            await post_unhosted(log, letter)
            return outcome(state, "send", "ok", "The run has the message.")
        case Halt(action, step=str(step)):
            node = find_step(state, step, prefer_live=True)
            return outcome(state, action, "noop", f"Step {node.start.name!r} is not running: no process has its run.")
        case Halt(action, actor):
            status: RunStatus = "cancelled" if action == "cancel" else "paused"
            if state.final or state.status == status or status not in TRANSITIONS[state.status]:
                return unchanged(state, action)
            if state.status == "running":  # It crashed, and has done no work since its last event.
                log.append(RunChanged(state.updated_at, "pending", "release"))
            log.append(RunChanged(now, status, "cancel" if action == "cancel" else "quit", actor))
            await log.flushed()
            return stopped(state, action)
        case _:
            assert_never(message)
