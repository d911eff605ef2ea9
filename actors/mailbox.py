"""How `ctx.receive` takes one of its run's Intercom messages."""

import itertools

import attrs

from atomic.actors.branch import Branch
from atomic.actors.gate import Expiring
from atomic.actors.lifecycle import RunLifecycle
from atomic.actors.recorder import RunRecorder
from atomic.actors.situation import Uncommitted
from atomic.journal import mail
from atomic.journal.events import Attachment, Posted, StepFinished
from atomic.journal.state import Node, RunState, key_of_received
from atomic.values.records import Json


@attrs.frozen
class Message:
    """What `ctx.receive` returns."""

    id: str
    sender: str
    message: str
    attachments: tuple[Attachment, ...] = ()


def next_message(state: RunState, uncommitted: Uncommitted, receive: Node) -> Posted | None:
    """Return the oldest unread message for a `ctx.receive`, leaving out those that are on their way to another."""
    taken = set()
    for result in itertools.chain(uncommitted.results.values(), uncommitted.promised.values()):
        is_known = result.step < len(state.nodes)
        if is_known and mail.is_receive(state.nodes[result.step]) and not result.error:
            taken.add(key_of_received(result))
    for posted in itertools.chain(state.unread.values(), uncommitted.posts.values()):
        if posted.key not in taken and mail.is_for(state, posted, receive):
            return posted
    return None


def result_of_receive(receive: Node, posted: Posted, now: float) -> StepFinished:
    """Return the result that gives a `ctx.receive` this message."""
    return StepFinished(now, receive.index, posted.to_json(), actor=posted.sender)


class Receive(Expiring):
    """`ctx.receive`. It takes the oldest message that names it, or else waits for one as a gate does for its answer."""

    def __init__(
        self, branch: Branch, recorder: RunRecorder, lifecycle: RunLifecycle, name: str, timeout: float | None
    ) -> None:
        super().__init__(branch, recorder, lifecycle, timeout, f"No message for {name!r} came")
        self.details["receive"] = True
        self.details["timeouts"] = list(branch.timeouts)

    async def work(self, node: Node) -> Json:
        recorder = self._recorder
        if not recorder.uncommitted.has_result(node.index):
            posted = next_message(recorder.state, recorder.uncommitted, node)
            if posted is not None:
                return result_of_receive(node, posted, recorder.clock()).value
        return await super().work(node)
