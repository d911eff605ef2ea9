"""Messages inside a run: how one is posted, how a stage takes it, and `ctx.receive`."""

import contextlib
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import attrs

from atomic.actors.branch import Branch
from atomic.actors.core import ActorGone
from atomic.actors.gate import Expiring
from atomic.actors.journal_writer import RunLog
from atomic.actors.step import Abort
from atomic.actors.steps import Steps
from atomic.journal import mail
from atomic.journal.events import Attachment, Posted, Received, ReplyKept, RunChanged, StepFinished
from atomic.journal.state import Node, RunState
from atomic.values import limits
from atomic.values.errors import WorkflowRunControlError
from atomic.values.records import Json, load, to_json

if TYPE_CHECKING:
    from atomic.agent.protocol import Agent, Incoming


def incoming(letter: Posted) -> "Incoming":
    """A message as an agent reads it."""
    from atomic.agent.protocol import Incoming

    parts = [letter.message]
    parts += [f"<attachment name={each['name']!r}>\n{each['content']}\n</attachment>" for each in letter.attachments]
    if letter.until is not None:
        parts.append(f'The sender waits. Answer with the intercom tool: action "reply", replyTo "{letter.id}".')
    elif letter.reply_to:
        parts.insert(0, f"About your message {letter.reply_to}:")
    return Incoming(letter.key, "\n\n".join(parts), sender=letter.sender)


def _admit(log: RunLog, letter: Posted) -> Posted:
    """An id that is sent again means its first message."""
    state, run = log.state, f"Run {log.state.run_id[:8]}"
    if letter.key in state.posts:
        return state.posts[letter.key]
    if state.final:
        raise WorkflowRunControlError(f"{run} has ended: it is {state.status}. Nothing was sent.", state.run_id)
    if len(state.unread) >= limits.UNREAD_MESSAGES:
        raise WorkflowRunControlError(
            f"{run} has {limits.UNREAD_MESSAGES} unread messages. Nothing was sent.", state.run_id
        )
    log.append(letter)
    return letter


def _awaiting(state: RunState, letter: Posted) -> list[Node]:
    if letter.key in state.receipts:
        return []
    return [node for node in state.open_waits("gate") if mail.is_for(state, letter, node)]


def _taken(node: Node, letter: Posted) -> StepFinished:
    return StepFinished(time.time(), node.index, to_json(letter, compact=True), actor=letter.sender)


async def post_unhosted(log: RunLog, letter: Posted) -> None:
    """A message that ends a wait makes the run `pending`, as an answer does."""
    state, now = log.state, time.time()
    letter = _admit(log, letter)
    for node in _awaiting(state, letter):
        if all(state.time_left(state.nodes[index], now) > 0 for index in (node.index, *node.details["timeouts"])):
            log.append(_taken(node, letter))
            if state.status == "waiting":
                log.append(RunChanged(now, "pending"))
            break
    await log.flushed()


async def post(steps: Steps, letter: Posted) -> None:
    log, state = steps.log, steps.state
    letter = _admit(log, letter)
    with steps.unwinding():  # The run is not waiting while a message is on its way to the step that waits.
        if log.status == "waiting" and _awaiting(state, letter):
            log.append(RunChanged(time.time(), "running"))
        await log.flushed()
        for index, stage in steps.stages.items():
            from atomic.actors.stage import Deliver

            if mail.is_for(state, letter, state.nodes[index]):
                stage.tell(Deliver(letter))
        for node in _awaiting(state, letter):
            if node.index in steps.live and _claim(steps, node, letter):
                ref = steps.live[node.index][1]
                with contextlib.suppress(ActorGone):
                    await ref.ask(Abort(letter.sender, _taken(node, letter)))
                await ref.ended()
        await log.flushed()
    steps.review()


def _claim(steps: Steps, node: Node, letter: Posted) -> bool:
    """A claim keeps others from a message until the result that holds it is committed, or its step ends without."""
    claims = steps.state.claims
    for key, index in list(claims.items()):
        if steps.state.nodes[index].outcome or not (index in steps.live or steps.has_result(index)):
            del claims[key]
    if letter.key in claims or letter.key in steps.state.receipts or node.index in claims.values():
        return False
    claims[letter.key] = node.index
    return True


@attrs.frozen
class Message:
    """What `ctx.receive` returns."""

    id: str
    sender: str
    message: str
    attachments: tuple[Attachment, ...] = ()


class Receive(Expiring):
    """Takes the oldest message that names it. A later one comes as a gate's answer does."""

    def __init__(self, steps: Steps, branch: Branch, name: str, timeout: float | None) -> None:
        super().__init__(steps, branch, timeout, f"No message for {name!r} came")
        self.details |= {"receive": True, "timeouts": list(branch.timeouts)}

    async def work(self, node: Node) -> Json:
        state = self.steps.state
        for letter in state.unread.values():
            if mail.is_for(state, letter, node) and _claim(self.steps, node, letter):
                return _taken(node, letter).value
        return await super().work(node)


class StageMail:
    """A stage's share of its run's messages, while its agent is open."""

    def __init__(self, steps: Steps, node: Node, group: str) -> None:
        self.state, self.node, self.group, self._log = steps.state, node, group, steps.log
        self._unread: set[str] = set()

    def connect(self, agent: "Agent", take: Callable[[Posted], bool]) -> None:
        """Hands over what came before. `take` sees each message first, and keeps a reply that is waited for."""
        self._agent, self._take = agent, take
        for letter in self.state.posts.values():
            if mail.is_for(self.state, letter, self.node):
                self.offer(letter)

    def offer(self, letter: Posted) -> None:
        receipt = self.state.receipts.get(letter.key, {}).get(self.node.index)
        if receipt == "answered" or letter.key in self._unread:
            return
        if self._take(letter):
            self.receipt(letter.key)
        elif not receipt:
            self._unread.add(letter.key)
            self._agent.deliver(incoming(letter))
            if all(each.id != letter.key for each in reversed(self._agent.queued)):  # Its `context` stage had it.
                self.receipt(letter.key)

    def recorded(self, entry: bytes) -> None:
        """The receipt shares a commit with the entry that puts the message in the conversation."""
        if self._unread and (key := load(entry).get("id")) in self._unread:
            self.receipt(key)

    async def keep(self, question: Posted, reply: Posted) -> None:
        self._log.append(ReplyKept(time.time(), question.key, reply))
        await self._log.flushed()

    def receipt(self, key: str, *, answered: bool = False) -> None:
        self._unread.discard(key)
        self._log.append(Received(time.time(), self.node.index, key, answered))
