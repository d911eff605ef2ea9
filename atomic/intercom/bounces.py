"""Tells a sender that no stage has read its message, or will answer its question."""

import contextlib
import functools
import time
from collections.abc import Awaitable, Callable

import trio

from atomic.actors.core import Watched
from atomic.control.host import Host
from atomic.intercom import letters
from atomic.intercom.letters import Undeliverable
from atomic.journal import addresses, mail
from atomic.journal.events import Event, Posted, RunChanged, StepFinished, StepMarked
from atomic.journal.state import RunState
from atomic.values.errors import WorkflowRunControlError


class Bounces:
    def __init__(self, host: Host, route: Callable[[Posted], Awaitable[object]]) -> None:
        self._host, self._route = host, route
        self._on_their_way = Watched(0)
        host.before_release.append(self._finish)

    def review(self, state: RunState, events: list[Event]) -> None:
        """Looks for the messages that a commit leaves unread for good, by ending a stage or the run."""
        ended = {event.step for event in events if isinstance(event, StepFinished | StepMarked)}
        over = state.final and any(isinstance(event, RunChanged) for event in events)
        nodes = state.nodes if over else [state.nodes[index] for index in ended]
        stages = [
            node for node in nodes if node.start.kind == "stage" and node.ended_at and mail.has_ended(state, node)
        ]
        for letter in state.posts.values() if stages or over else ():
            if over and letter.sender.startswith(addresses.PREFIX + state.run_id):
                continue
            receipts = state.receipts.get(letter.key, {})
            if letter.sender == letters.ATOMIC or (
                receipts and (letter.until is None or "answered" in receipts.values())
            ):
                continue
            if missed := [n for n in stages if (n.ended_at or 0) >= letter.at and mail.is_for(state, letter, n)]:
                verb = "read" if letter.until is None else "answered"
                self._bounce(letter, f"Stage {missed[0].start.name!r} ended before it had {verb} your message.")
            elif over and not receipts:
                self._bounce(letter, f"Run {state.run_id[:8]} ended, and no stage got your message.")

    async def _finish(self, _log: object) -> None:
        """The process may end with its run."""
        with trio.move_on_after(2):
            await self._on_their_way.until(lambda count: not count)

    def _bounce(self, letter: Posted, text: str) -> None:
        async def tell(notice: Posted) -> None:
            try:
                with contextlib.suppress(Undeliverable, WorkflowRunControlError):  # `status` still shows it.
                    await self._route(notice)
            finally:
                self._on_their_way.set(self._on_their_way.value - 1)

        if letter.until or ":" not in letter.sender or letter.sender.startswith(addresses.PREFIX):
            notice_id = letters.derived_id(letter.key)
            notice = Posted(time.time(), notice_id, letters.ATOMIC, letter.sender, text, reply_to=letter.id)
            self._on_their_way.value += 1
            self._host.supervisor.start(functools.partial(tell, notice))
