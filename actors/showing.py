"""The events that a run's agents stream, with enough kept for a subscriber that arrives in the middle of an answer."""

import contextlib
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TypeAlias, cast

import trio

from atomic.actors.core import Feed, Overrun

if TYPE_CHECKING:
    from atomic.agent.events import AgentEvent, ToolUpdate

_MOST_KEPT = 1 << 16
"""How many events of one unfinished message are kept."""
_KEPT_OUTPUT = 100_000
"""How many characters of the output of a stage's running tools are kept, at least. At most it is twice that."""

_Item: TypeAlias = "tuple[int, AgentEvent]"


class Showing(Feed[_Item]):
    """A feed whose items are the index of a stage and an event of its agent."""

    def __init__(self) -> None:
        super().__init__()
        self._closed = False
        self._since_last_message: dict[int, deque[AgentEvent]] = {}
        self._output_sizes: dict[int, int] = {}
        """How many characters of tools' output those events have."""
        self._still_true: dict[int, dict[tuple[str, str], AgentEvent]] = {}
        """For each stage, the latest event about its model, its queue and each of its status lines."""

    def publish(self, item: _Item) -> None:
        stage, event = item
        tag = event.tag
        if tag in ("delta", "tool_execution_start", "tool_execution_update"):
            if stage not in self._since_last_message:
                self._since_last_message[stage] = deque(maxlen=_MOST_KEPT)
            self._since_last_message[stage].append(event)
            if tag == "tool_execution_update":
                self._output_sizes[stage] = self._output_sizes.get(stage, 0) + _output_size(event)
                if self._output_sizes[stage] > 2 * _KEPT_OUTPUT:
                    self._forget_old_output(stage)
        elif tag in ("message_end", "retrying", "agent_end"):
            self._since_last_message.pop(stage, None)
            self._output_sizes.pop(stage, None)
        elif tag in ("queue_update", "status_line", "turn_start"):
            self._still_true.setdefault(stage, {})[tag, getattr(event, "key", "")] = event
        if self._subscribers:
            super().publish(item)

    def _forget_old_output(self, stage: int) -> None:
        kept: deque[AgentEvent] = deque(maxlen=_MOST_KEPT)
        size = 0
        for event in reversed(self._since_last_message[stage]):
            if size < _KEPT_OUTPUT or not _output_size(event):
                kept.appendleft(event)
                size += _output_size(event)
        self._since_last_message[stage] = kept
        self._output_sizes[stage] = size

    @contextlib.contextmanager
    def subscribe(self, backlog: int = 4096) -> "Iterator[trio.MemoryReceiveChannel[_Item | Overrun]]":
        """Give a channel of the items published from now on. It ends at once if the run has already stopped."""
        with super().subscribe(backlog) as items:
            if self._closed:
                self.close()
            yield items

    def close(self) -> None:
        self._closed = True
        super().close()

    def so_far(self, only: int | None = None) -> list[_Item]:
        """Return what the journal lacks: models, queues, status lines, and all since the last whole message."""
        still_true = [(stage, events.values()) for stage, events in self._still_true.items()]
        by_stage: list[tuple[int, Iterable[AgentEvent]]] = [*still_true, *self._since_last_message.items()]
        return [(stage, event) for stage, events in by_stage if only in (None, stage) for event in events]


def _output_size(event: "AgentEvent") -> int:
    return len(cast("ToolUpdate", event).text) if event.tag == "tool_execution_update" else 0
