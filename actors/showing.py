"""What a run's agents show, with enough kept for one who starts to watch in mid-answer."""

from collections import deque
from typing import TYPE_CHECKING

from atomic.actors.core import Feed

if TYPE_CHECKING:
    from atomic.agent.events import AgentEvent

_MOST_KEPT = 1 << 16


class Showing(Feed["tuple[int, AgentEvent]"]):
    """Each item is the number of a stage, and its event."""

    def __init__(self) -> None:
        super().__init__()
        self._unsaid: dict[int, deque[AgentEvent]] = {}
        self._standing: dict[int, dict[tuple[str, str], AgentEvent]] = {}

    def publish(self, item: "tuple[int, AgentEvent]") -> None:
        stage, event = item
        if event.tag in ("delta", "tool_execution_start", "tool_execution_update"):
            if stage not in self._unsaid:
                self._unsaid[stage] = deque(maxlen=_MOST_KEPT)
            self._unsaid[stage].append(event)
        elif event.tag in ("message_end", "retrying", "agent_end"):
            self._unsaid.pop(stage, None)
        elif event.tag in ("queue_update", "status_line", "turn_start"):
            self._standing.setdefault(stage, {})[event.tag, getattr(event, "key", "")] = event
        super().publish(item)

    def so_far(self, only: int | None = None) -> "list[tuple[int, AgentEvent]]":
        """What the journal lacks: models, queues, status lines, and what has streamed since the last whole message."""
        kept = [*((stage, each.values()) for stage, each in self._standing.items()), *self._unsaid.items()]
        return [(stage, event) for stage, events in kept if only in (None, stage) for event in events]
