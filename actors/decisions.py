"""What each request does to a run. `decide` does no I/O and changes nothing, and serves every run, hosted or not.

A run's actor hands the events to the steps and stages that they concern (`handling.py`). For a run that no process
has, they are simply committed (`unhosted.py`).
"""

import shlex
from collections.abc import Sequence
from typing import assert_never

import attrs
import msgspec

from atomic.actors import mailbox
from atomic.actors.background import no_such_task
from atomic.actors.phases import Phase
from atomic.actors.requests import (
    ActOnTask,
    AnswerGate,
    FindWidget,
    Halt,
    ListTasks,
    OutcomeStatus,
    Post,
    ReadSpending,
    RecordCost,
    RequestOutcome,
    Resume,
    RunMessage,
    Steer,
    SwitchModel,
    Withdraw,
)
from atomic.actors.situation import Situation
from atomic.actors.steering import Withdrawal, standing, steering, unfinished_stage
from atomic.journal import mail
from atomic.journal.codec import Codec
from atomic.journal.events import (
    BudgetChanged,
    Event,
    Posted,
    RunChanged,
    Spent,
    SteerWithdrawn,
    StepFinished,
    StepMarked,
)
from atomic.journal.failures import failure_of
from atomic.journal.selectors import find_gate, find_step, question_of
from atomic.journal.state import Node
from atomic.journal.statuses import TRANSITIONS, RunStatus
from atomic.values import limits
from atomic.values.errors import StepCancelled, WorkflowRunControlError, WorkflowStageNotFoundError


class Decision(msgspec.Struct, frozen=True):
    """The events that carry a request out, and the reply to give once they are committed."""

    reply: object
    events: Sequence[Event] = ()


class AskStage(msgspec.Struct, frozen=True):
    """Stands for a reply that only this stage's actor can give."""

    index: int


class AwaitStage(msgspec.Struct, frozen=True):
    """Stands for a request that is decided again once this stage has an actor, or else its prompt has ended."""

    index: int
    prompt: int


def decide(situation: Situation, request: RunMessage) -> Decision:
    """Return what the request does to the run. Raises an `AtomicError` if the request is refused."""
    decision = _decide(situation, request)
    if situation.crashed and decision.events:
        return Decision(decision.reply, [*_skip_downtime(situation), *decision.events])
    return decision


def _decide(situation: Situation, request: RunMessage) -> Decision:
    match request:
        case Halt(step=str(step)):
            return _halt_step(situation, request, find_step(situation.state, step, prefer_live=True))
        case Halt("release" | "unload"):
            return _release(situation, request)
        case Halt("pause") if situation.hosted:
            return _pause(situation, request)
        case Halt():
            return _stop(situation, request)
        case Resume():
            return _resume(situation, request)
        case AnswerGate():
            return _answer(situation, request)
        case Steer():
            return _steer(situation, request)
        case Withdraw():
            return _withdraw(situation, request)
        case Post(message):
            return _post(situation, message)
        case ListTasks() | ActOnTask():
            return _about_tasks(situation, request)
        case SwitchModel():
            return _switch_model(situation, request)
        case FindWidget(name):
            return Decision(situation.widgets.get(name))
        case ReadSpending():
            return Decision(situation.state.usage if situation.spent is None else situation.spent)
        case RecordCost(usage, summary, model):
            spent = Spent(situation.now, None, usage, model)
            return Decision(None, [spent, summary] if summary else [spent])
        case _:
            assert_never(request)


def _skip_downtime(situation: Situation) -> list[Event]:
    """Return the events that keep the time since a crash off the run's clocks, when more events are to follow."""
    return [RunChanged(situation.state.updated_at, "pending", "release"), RunChanged(situation.now, "running")]


# Replies.


def _outcome(
    situation: Situation, action: str, status: OutcomeStatus, text: str, step: Node | None = None
) -> RequestOutcome:
    state = situation.state
    return RequestOutcome(action, state.run_id, status, text, stage_id=state.node_id(step) if step else None)


def _short_id(situation: Situation) -> str:
    return situation.state.run_id[:8]


def _with_resume_command(situation: Situation, outcome: RequestOutcome) -> RequestOutcome:
    return attrs.evolve(outcome, next_step=f"atomic resume {_short_id(situation)}")


def _unchanged(situation: Situation, action: str) -> RequestOutcome:
    return _outcome(situation, action, "noop", f"Run {_short_id(situation)} is already {situation.status}.")


def _paused(situation: Situation, action: str) -> RequestOutcome:
    outcome = _outcome(situation, action, "paused", f"Run {_short_id(situation)} is paused.")
    return _with_resume_command(situation, outcome)


# Pausing, stopping and resuming.


def _pause(situation: Situation, request: Halt) -> Decision:
    stages_paused = [StepMarked(situation.now, index, "paused", request.actor) for index in situation.open_stages]
    if situation.phase is Phase.PAUSED:  # The reply still waits for any agent that has yet to close.
        return Decision(_unchanged(situation, "pause"), stages_paused)
    run_paused = RunChanged(situation.now, "paused", "pause", request.actor)
    return Decision(_paused(situation, "pause"), [run_paused, *stages_paused])


def _stop(situation: Situation, request: Halt) -> Decision:
    """Cancel or quit the run. Pausing a run that no process has is the same as quitting it."""
    state = situation.state
    if request.action == "cancel":
        ending = RunChanged(situation.now, "cancelled", "cancel", request.actor)
        reply = _outcome(situation, "cancel", "cancelled", f"Run {_short_id(situation)} is cancelled.")
    else:
        ending = RunChanged(situation.now, "paused", "quit", request.actor)
        reply = _paused(situation, request.action)
    changes_status = not state.final and ending.status != state.status and ending.status in TRANSITIONS[state.status]
    if situation.hosted or changes_status:
        return Decision(reply, [ending])
    return Decision(_unchanged(situation, request.action))


def _release(situation: Situation, request: Halt) -> Decision:
    run = f"Run {_short_id(situation)}"
    # Only this process knows not to continue a paused stage.
    needs_no_process = situation.phase is Phase.WAITING and not situation.paused_stages
    if not situation.hosted or (request.action == "unload" and not needs_no_process):
        return Decision(_outcome(situation, request.action, "noop", f"{run} is {situation.status}."))
    status: RunStatus = "pending" if situation.phase is Phase.RUNNING else situation.status
    ending = RunChanged(situation.now, status, "release", until=situation.waits_until)
    return Decision(_outcome(situation, request.action, "ok", f"{run} is released."), [ending])


def _halt_step(situation: Situation, request: Halt, node: Node) -> Decision:
    action, name = request.action, node.start.name
    if not situation.hosted:
        return Decision(_outcome(situation, action, "noop", f"Step {name!r} is not running: no process has its run."))
    if node.start.kind == "workflow":
        problem = f"{name!r} is a nested workflow. Name one of its steps."
        raise WorkflowStageNotFoundError(problem, situation.state.run_id)
    if action != "cancel" and node.index in situation.open_stages:
        paused = StepMarked(situation.now, node.index, "paused", request.actor)
        return Decision(_outcome(situation, action, "paused", f"Stage {name!r} is paused.", node), [paused])
    call = _live_call(situation, node)
    if call is None:
        text = f"Step {name!r} is not running: it is {node.status}."
        return Decision(_outcome(situation, action, "noop", text, node))
    if action != "cancel" and node.start.kind == "stage":  # It is making its worktree, say, or storing its result.
        return Decision(AwaitStage(node.index, call.index))
    error = StepCancelled(f"Step {call.start.name!r} was cancelled by {request.actor or 'request'}.")
    cancelled = StepFinished(situation.now, call.index, error=failure_of(error, Codec()), actor=request.actor)
    return Decision(_outcome(situation, action, "cancelled", f"Step {name!r} is cancelled.", node), [cancelled])


def _live_call(situation: Situation, node: Node) -> Node | None:
    """Return the live step that cancelling this node cancels: the node itself, or the prompt that it is at work on."""
    if node.index in situation.live_steps:
        return node
    nodes = situation.state.nodes
    for index in situation.live_steps:
        if index < len(nodes) and nodes[index].start.within == node.index and nodes[index].start.kind != "gate":
            return nodes[index]
    return None


def _resume(situation: Situation, request: Resume) -> Decision:
    """Resume a hosted run. For any other, resuming means giving it to an actor, which the host does."""
    assert situation.hosted
    state, now = situation.state, situation.now
    if request.step:
        stages = [unfinished_stage(state, request.step)]
    else:
        stages = [state.nodes[index] for index in situation.open_stages]
    paused = [stage for stage in stages if stage.index in situation.paused_stages or stage.status == "paused"]
    if situation.phase is not Phase.PAUSED and not paused and not request.budget:
        return Decision(_unchanged(situation, "resume"))
    events: list[Event] = []
    if request.message:
        events += [steering(stage, request.message, "next_turn", request.actor, at=now) for stage in paused]
    if request.budget:
        events.append(BudgetChanged(now, request.budget, request.actor))
    if situation.phase is Phase.PAUSED:
        events.append(RunChanged(now, "running", "unpause", request.actor))
    for stage in paused:
        if stage.index in situation.open_stages:
            events.append(StepMarked(now, stage.index, "running", request.actor))
    subject = f"Stage {request.step!r}" if request.step else f"Run {_short_id(situation)}"
    return Decision(_outcome(situation, "resume", "running", f"{subject} is running."), events)


# Answers and messages.


def _ending_the_wait(situation: Situation, result: StepFinished) -> list[Event]:
    """Return a gate's result, and for a waiting run that no process has, the event which says that it needs one."""
    if not situation.hosted and situation.state.status == "waiting":
        return [result, RunChanged(situation.now, "pending")]
    return [result]


def _answer(situation: Situation, request: AnswerGate) -> Decision:
    state = situation.state
    gate = find_gate(state, request.prompt, is_answered=situation.uncommitted.has_result)
    question = question_of(gate)
    if situation.has_expired(gate):
        raise WorkflowRunControlError(f"The time to answer {question.message!r} has run out.", state.run_id)
    result = StepFinished(situation.now, gate.index, question.accept(request.reply), actor=request.actor)
    reply = _outcome(situation, "answer", "ok", f"Answered {question.message!r}.", gate)
    if not situation.hosted:
        reply = _with_resume_command(situation, reply)
    return Decision(reply, _ending_the_wait(situation, result))


def _steer(situation: Situation, request: Steer) -> Decision:
    stage = unfinished_stage(situation.state, request.step)
    steered = steering(stage, request.text, request.when, request.actor, at=situation.now)
    if situation.hosted:
        text = f"Stage {request.step!r} has the message."
    else:
        text = f"Stage {request.step!r} will get the message when the run resumes."
    return Decision(_outcome(situation, "steer", "ok", text), [steered])


def _withdraw(situation: Situation, request: Withdraw) -> Decision:
    """Withdraw every message from this kind of actor. That changes nothing for one that the agent has read."""
    stage = unfinished_stage(situation.state, request.step)
    kind = _kind_of_actor(request.actor)
    own = [each for each in standing(situation.state, stage) if _kind_of_actor(each.sender) == kind]
    events = [SteerWithdrawn(situation.now, each.id, request.actor) for each in own]
    return Decision(Withdrawal(stage.index, own), events)


def _kind_of_actor(actor: str | None) -> str:
    """Return the `agent` of `agent:ID`, for example."""
    return (actor or "").partition(":")[0]


def _post(situation: Situation, posted: Posted) -> Decision:
    """Keep a message, and end the wait of a `ctx.receive` that it names. An id sent again means its first message."""
    state, uncommitted = situation.state, situation.uncommitted
    events: list[Event] = []
    first = state.posts.get(posted.key) or uncommitted.posts.get(posted.key)
    if first is None:
        _check_room_for_message(situation)
        events.append(posted)
    for gate in state.open_waits("gate"):
        if not mail.is_for(state, first or posted, gate) or not _can_receive(situation, gate):
            continue
        oldest = mailbox.next_message(state, uncommitted, gate)
        if oldest is None and first is None:
            oldest = posted
        if oldest is not None:
            events += _ending_the_wait(situation, mailbox.result_of_receive(gate, oldest, situation.now))
            break
    return Decision(_outcome(situation, "send", "ok", "The run has the message."), events)


def _check_room_for_message(situation: Situation) -> None:
    state = situation.state
    if state.final:
        problem = f"has ended: it is {state.status}"
    elif len(state.unread) + len(situation.uncommitted.posts) >= limits.UNREAD_MESSAGES:
        problem = f"has {limits.UNREAD_MESSAGES} unread messages"
    else:
        return
    raise WorkflowRunControlError(f"Run {_short_id(situation)} {problem}. Nothing was sent.", state.run_id)


def _can_receive(situation: Situation, gate: Node) -> bool:
    """Return whether a `ctx.receive` can be given a message now. One that replay has yet to reach looks for itself."""
    if situation.hosted and gate.index not in situation.live_steps:
        return False
    return not situation.uncommitted.has_result(gate.index) and not situation.has_expired(gate)


def _about_tasks(situation: Situation, request: ListTasks | ActOnTask) -> Decision:
    stage = find_step(situation.state, request.step, prefer_live=True)
    if stage.index in situation.open_stages:
        return Decision(AskStage(stage.index))
    if isinstance(request, ActOnTask):
        raise no_such_task(request.task_id)
    return Decision([])


def _switch_model(situation: Situation, request: SwitchModel) -> Decision:
    stage = unfinished_stage(situation.state, request.step)
    if stage.index in situation.open_stages and stage.status != "blocked":
        return Decision(AskStage(stage.index))
    problem = f"Stage {request.step!r} is not at work in any process, so its model cannot change now."
    fork = f"atomic fork {_short_id(situation)} --stage-model {shlex.quote(f'{stage.start.name}={request.model}')}"
    raise WorkflowRunControlError(f"{problem} Resume the run first, or: {fork}", situation.state.run_id)
