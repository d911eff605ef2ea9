"""Asking a session or a stage a question, and waiting for the reply."""

import contextlib
from collections.abc import Iterator

import msgspec
import trio

from atomic.actors.core import Watched
from atomic.control.follow import follow
from atomic.control.host import Host
from atomic.intercom.errors import Undeliverable
from atomic.intercom.messages import NOTICE_SENDER
from atomic.journal import addresses, mail
from atomic.journal.events import Posted
from atomic.journal.state import Node, RunState

_MOST_CHOICES = 20
_NOTICE_SECONDS = 1.0
"""How long the notice that a stage has ended may take to come, before the asker does without it."""


class Wait(msgspec.Struct, eq=False):
    """One call's wait for the reply to its question."""

    question: Posted
    outcome: Posted | None = None
    """The reply, or a notice that none will come."""
    news: Watched[int] = msgspec.field(default_factory=lambda: Watched(0))
    """Grows when there is an outcome, and with each question that the asker is itself asked."""

    def settle(self, outcome: Posted) -> None:
        """End the wait, unless it has ended."""
        if self.outcome is None:
            self.outcome = outcome
            self.news.set(self.news.value + 1)


class Waits:
    """The calls of one mailbox's owner that are waiting for a reply."""

    def __init__(self) -> None:
        self._waits: list[Wait] = []

    @contextlib.contextmanager
    def expecting(self, question: Posted) -> Iterator[Wait]:
        """Take the question's reply while the block lasts. One that comes later is a message like any other."""
        wait = Wait(question)
        self._waits.append(wait)
        try:
            yield wait
        finally:
            self._waits.remove(wait)

    def offer(self, message: Posted) -> bool:
        """Show the waiting calls a message that has come, and return whether it is the reply for one of them."""
        taken = False
        for wait in self._waits:
            if message.reply_to == wait.question.id and message.sender in (wait.question.to, NOTICE_SENDER):
                wait.settle(message)
                taken = True
            elif message.until is not None:
                wait.news.set(wait.news.value + 1)
        return taken


async def stage_asked(host: Host, question: Posted) -> tuple[RunState, Node]:
    """Return the one stage that the question is for, with its run. One at work is preferred to one that has ended."""
    state, _ = await host.state_of(addresses.parse(question.to).run)
    matching = [node for node in state.nodes if node.start.kind == "stage" and mail.is_for(state, question, node)]
    stages = [node for node in matching if not mail.has_ended(state, node)] or matching
    if not stages:
        raise Undeliverable(f"No stage that has started matches {question.to}. A send can wait for one; an ask cannot.")
    if len(stages) > 1:
        choices = "".join(f"\n  {mail.address_of(state, node)}" for node in stages[:_MOST_CHOICES])
        raise Undeliverable(f"{len(stages)} stages match {question.to}. Ask one of them:{choices}")
    return state, stages[0]


async def watch_run_for_reply(host: Host, run_id: str, stage_index: int, wait: Wait) -> None:
    """Settle the wait from the run's own events. A stage on another host cannot reach this user's mailboxes."""
    question = wait.question
    async with follow(host, run_id, events=False) as updates:
        async for update in updates:
            state = update.state
            if kept := state.kept_replies.get(question.key):
                wait.settle(kept)
                return
            answered = state.receipts.get(question.key, {}).get(stage_index) == "answered"
            if mail.has_ended(state, state.nodes[stage_index]) and not answered:
                break
    # A stage on this machine sends a notice. If that came after the wait had ended, it would arrive as a message.
    await trio.sleep(_NOTICE_SECONDS)
    wait.settle(Posted(question.at, "", NOTICE_SENDER, question.sender, "It ended.", reply_to=question.id))
