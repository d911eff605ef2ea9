"""Tells a sender that no stage has read its message, or will answer its question."""

import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterator

import trio

from atomic.actors.core import Supervisor, Watched
from atomic.intercom.errors import Undeliverable
from atomic.intercom.messages import NOTICE_SENDER, derived_id
from atomic.journal import addresses, mail
from atomic.journal.events import Event, Posted, RunChanged, StepFinished, StepMarked
from atomic.journal.state import RunState
from atomic.values.errors import WorkflowRunControlError

_RELEASE_WAIT_SECONDS = 2


def _undelivered(state: RunState, events: list[Event]) -> Iterator[tuple[Posted, str]]:
    """Yield each message that these events leave unread or unanswered for good, with the reason."""
    run_ended = state.final and any(isinstance(event, RunChanged) for event in events)
    if run_ended:
        nodes = state.nodes
    else:
        nodes = [state.nodes[event.step] for event in events if isinstance(event, StepFinished | StepMarked)]
    stages = [node for node in nodes if node.start.kind == "stage" and node.ended_at and mail.has_ended(state, node)]
    if not stages and not run_ended:
        return
    for message in state.posts.values():
        if run_ended and message.sender.startswith(addresses.PREFIX + state.run_id):
            continue
        receipts = state.receipts.get(message.key, {})
        is_question = message.until is not None
        if "answered" in receipts.values() or (receipts and not is_question):
            continue
        missed = [each for each in stages if (each.ended_at or 0) >= message.at and mail.is_for(state, message, each)]
        if missed:
            verb = "answered" if is_question else "read"
            yield message, f"Stage {missed[0].start.name!r} ended before it had {verb} your message."
        elif run_ended and not receipts:
            yield message, f"Run {state.run_id[:8]} ended, and no stage got your message."


def _sender_has_mailbox(message: Posted) -> bool:
    """Return whether a notice can reach the sender. A person, such as `user:ann`, has a mailbox only while asking."""
    return message.until is not None or ":" not in message.sender or message.sender.startswith(addresses.PREFIX)


class UndeliveredNotices:
    """Sends the notices, each in a task of its own."""

    def __init__(
        self, supervisor: Supervisor, send: Callable[[Posted], Awaitable[object]], clock: Callable[[], float]
    ) -> None:
        self._supervisor = supervisor
        self._send = send
        self._clock = clock
        self._unsent = Watched(0)

    def review(self, state: RunState, events: list[Event]) -> None:
        """Send the notices that a commit calls for, by ending a stage or the run."""
        for message, reason in _undelivered(state, events):
            if _sender_has_mailbox(message):
                notice = Posted(
                    at=self._clock(),
                    id=derived_id(message.key),
                    sender=NOTICE_SENDER,
                    to=message.sender,
                    message=reason,
                    reply_to=message.id,
                )
                self._unsent.value += 1
                self._supervisor.start(functools.partial(self._send_notice, notice))

    async def wait_until_sent(self) -> None:
        """Hold up the release of a run for a moment, because the process may end with it."""
        with trio.move_on_after(_RELEASE_WAIT_SECONDS):
            await self._unsent.until(lambda count: count == 0)

    async def _send_notice(self, notice: Posted) -> None:
        try:
            with contextlib.suppress(Undeliverable, WorkflowRunControlError):  # The run's status still shows it.
                await self._send(notice)
        finally:
            self._unsent.set(self._unsent.value - 1)
