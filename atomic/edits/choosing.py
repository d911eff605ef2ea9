"""Chooses the code with which a run goes on: today's if its history replays there, and else what it last ran on."""

from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import msgspec

from atomic.actors.mismatches import CODE, Mismatch, accept_command
from atomic.authoring.definition import Workflow
from atomic.control.caller import Caller
from atomic.control.host import Host
from atomic.edits.interface import CodeWish
from atomic.edits.judging import Verdict, is_same, judge
from atomic.edits.source import Source
from atomic.edits.versions import NoStoredCode, Versions
from atomic.journal.code_events import CodeChosen, CodeKept, ResultAccepted, StepReplaced
from atomic.journal.events import Event, RecordedError, StepMarked
from atomic.journal.state import Node, RunState
from atomic.values.errors import InsufficientState, WorkflowStageNotFoundError
from atomic.values.spelling import did_you_mean


@attrs.frozen
class Choice:
    """The code with which a run goes on, and what the journal must say of that before it does."""

    workflow: Workflow[Any] | None
    events: Sequence[Event] = ()
    new_source: Source | None = None
    """What the events name, and the journal may not have yet."""
    block: RecordedError | None = None
    """Why no code will do, if there is no workflow."""


async def choose_code(host: Host, caller: Caller, state: RunState, wish: CodeWish) -> Choice:
    """Return the code with which a run is to go on. This changes nothing.

    Raises:
        InsufficientState: The wish cannot be met.
        WorkflowNotFound, InvalidDefinition: Today's code cannot be loaded, and no stored code can take its place.
    """
    run = state.run_id[:8]
    is_consent = caller.origin != "agent"  # An agent must not get its own edit, or a stranger's code, run unconfined.
    if wish.stored:
        try:
            advice = f"To move it to today's code: atomic resume {run} --latest"
            return await _stored(host, caller, state, "that was asked for", advice, agreed=is_consent)
        except NoStoredCode as why_not:
            raise InsufficientState(f"Run {run} cannot go on with stored code. {why_not}", state.run_id) from None

    insists = wish.insists_on_latest
    verdict = await judge(host, state, trusts_edit=insists and is_consent, thorough=insists)
    accepted = _named_by(state, wish.accept)
    if verdict.workflow and all(_is_among(each, accepted) for each in verdict.mismatches):
        return _todays(host, caller, state, verdict)
    if verdict.error and insists:
        raise verdict.error
    advice = how_to_move(state, verdict)
    verdict.mismatches = [each for each in verdict.mismatches if not _is_among(each, accepted)]
    refusal = f"Run {run} cannot go on with today's code: {verdict.reason}."
    if insists:
        raise InsufficientState(f"{refusal}\n{advice}", state.run_id)
    try:
        return await _stored(host, caller, state, str(verdict.reason), advice)
    except NoStoredCode as why_not:
        if verdict.error and state.code.current and state.code.current.stored:
            raise type(verdict.error)(f"{verdict.error}\n{why_not}") from None
        if verdict.error:
            raise verdict.error from None
        return Choice(None, block=RecordedError(CODE, f"{refusal}\n{why_not}\n{advice}"))


def how_to_move(state: RunState, verdict: Verdict) -> str:
    """Return the sentence that says how a run can come to today's code."""
    run = state.run_id[:8]
    if verdict.own_edit:
        return f"Read that edit, and to run it: atomic resume {run} --latest"
    if verdict.error:
        return "It moves at its next resume, once the workflow loads."
    fork = f"atomic fork {run}"
    if all(each.step and each.can_be_accepted for each in verdict.mismatches):
        accept = accept_command(state.run_id, verdict.mismatches)
        return f"To move it and keep its results: {accept}\nTo run what has changed again: {fork}"
    return f"To run what has changed again: {fork}"


def _named_by(state: RunState, selectors: Sequence[str]) -> set[int]:
    """Return the steps with these names or ids, and those inside them. Raises if a selector names none."""
    named: set[int] = set()
    for selector in selectors:
        found = {node.index for node in state.nodes if selector in (node.start.name, state.node_id(node))}
        if not found:
            hint = did_you_mean(selector, dict.fromkeys(node.start.name for node in state.nodes))
            raise WorkflowStageNotFoundError(f"Run {state.run_id[:8]} has no step {selector!r}.{hint}", state.run_id)
        named |= found
    for node in state.nodes if named else ():
        if node.start.within in named:
            named.add(node.index)
    return named


def _is_among(mismatch: Mismatch, accepted: set[int]) -> bool:
    return mismatch.can_be_accepted and mismatch.step is not None and mismatch.step.index in accepted


def _todays(host: Host, caller: Caller, state: RunState, verdict: Verdict) -> Choice:
    now = host.services.clock()
    recorded = state.code.current
    source = verdict.source
    events: list[Event] = list(_acceptances(state, verdict.mismatches, now, caller.actor))
    # The questions that today's code does not ask close with the resume, so that no answer comes in between.
    events += [StepReplaced(now, node.index) for node in verdict.changed]
    events += [StepMarked(now, node.index, "cancelled") for node in verdict.given_up if _is_open_gate(node, verdict)]
    is_recorded = is_same(recorded, source) and not state.code.kept and not (recorded and recorded.imported)
    if source is None or is_recorded:
        return Choice(verdict.workflow, events)
    code = msgspec.structs.replace(source.code, needs_trust=state.needs_trust)
    is_move = state.code.kept or (recorded is not None and not is_same(recorded, source))
    return Choice(verdict.workflow, [CodeChosen(now, code, is_move), *events], source)


def _is_open_gate(node: Node, verdict: Verdict) -> bool:
    return node.start.kind == "gate" and all(node is not changed for changed in verdict.changed)


def _acceptances(state: RunState, mismatches: list[Mismatch], now: float, actor: str) -> Iterator[ResultAccepted]:
    """Yield one event for each step that has mismatches, with all that replay must let pass from now on."""
    events: dict[int, ResultAccepted] = {}
    for mismatch in mismatches:
        assert mismatch.step
        index = mismatch.step.index
        if index not in events:
            earlier = state.code.accepted.get(index, ResultAccepted(now, index))
            events[index] = msgspec.structs.replace(earlier, at=now, actor=actor, classes=dict(earlier.classes))
        event = events[index]
        event.unasked |= mismatch.unasked
        if mismatch.digest is not None:
            event.digest = mismatch.digest
        if mismatch.misfit and mismatch.misfit.fields is not None:
            event.classes[mismatch.misfit.name] = mismatch.misfit.fields
    yield from events.values()


async def _stored(
    host: Host, caller: Caller, state: RunState, reason: str, advice: str, *, agreed: bool = False
) -> Choice:
    workflow = await host.feature(Versions).stored(state, agreed=agreed)
    now = host.services.clock()
    events: list[Event] = []
    code = state.code.current
    if code and code.imported:
        events.append(CodeChosen(now, msgspec.structs.replace(code, imported=False)))
    text = f"Run {state.run_id[:8]} is on the code that it last ran on, because {reason}.\n{advice}"
    if events or caller.origin != "program" or text != state.warnings.get(("code", "")):  # A worker need not repeat it.
        events.append(CodeKept(now, text))
    return Choice(workflow, events)
