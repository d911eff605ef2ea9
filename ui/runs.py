"""Runs as `observe` has reported them, and the words and marks in which they are shown."""

import time
from collections import Counter
from collections.abc import Sequence

from atomic.control.drawing import MARKS
from atomic.control.node_views import NodeView
from atomic.control.views import RunView
from atomic.ui.terminal.lines import Span
from atomic.ui.terminal.theme import STATUS_STYLES
from atomic.values.records import Json
from atomic.values.terminal import dollars, duration
from atomic.values.usage import Usage


class Tracked:
    def __init__(self, view: RunView) -> None:
        self.nodes: dict[str, NodeView] = {}
        self.stages: Counter[str] = Counter()
        """How many stages have each status."""
        self.tools: dict[str, str] = {}
        """The names of the tool nodes that are running."""
        self.models: dict[str, str] = {}
        self.saying: dict[str, str] = {}
        self._queued: dict[str, int] = {}
        self._startup: dict[str, str | None] = {}
        """These four are by stage, as the run's stream has told them."""
        self.update(view)

    def update(self, view: RunView) -> None:
        self.view, self._at = view, time.monotonic()
        self._askers = {step for each in view.awaiting_input for step in (each.prompt_id, each.stage_id)}
        self._counts: dict[tuple[str, int], Counter[str]] = {}
        for node in view.nodes:
            if node.kind == "stage":
                self.stages.subtract([self.nodes[node.id].status] if node.id in self.nodes else [])
                self.stages[node.status] += 1
            elif node.kind == "tool" and node.status == "running":
                self.tools[node.id] = node.name
            else:
                self.tools.pop(node.id, None)
            self.nodes[node.id] = node

    def hear(self, stage: str, event: Json) -> bool:
        """Takes in an event of the stream. Tells whether it must be drawn before the spinner's next turn."""
        match event:
            case {"type": "queue_update", "steering": steering, "followUp": later}:
                self._queued[stage] = len(steering) + len(later)
                return True
            case {"type": "status_line", "key": "startup", "text": phase}:
                self._startup[stage] = phase
                return True
            case {"type": "turn_start", "model": model}:
                self.models[stage] = model
                self.saying.pop(stage, None)
            case {"type": "delta", "kind": "text" | "thinking", "text": text}:
                self.saying[stage] = (self.saying.get(stage, "") + text)[-400:]
            case {"type": "tool_execution_start", "toolName": tool}:
                self.saying[stage] = f"Running {tool}. "
        return False

    def forget_stream(self) -> None:
        self._queued.clear()
        self._startup.clear()

    def queued(self, node: NodeView) -> int:
        return self._queued.get(node.id, 0) if node.status == "running" and self.view.owner_pid else node.queued

    def startup(self, node: NodeView) -> str:
        """What a stage is doing before its first request."""
        if node.kind != "stage" or self.status_of(node) != "running":
            return ""
        return self._startup.get(node.id) or ("" if self.model_of(node) else "starting")

    @property
    def working(self) -> bool:
        return self.view.status == "running"

    @property
    def status(self) -> str:
        """A run that waits only for its paused stages reads as paused."""
        view = self.view
        return (
            "paused" if view.status == "waiting" and self.stages["paused"] and not view.awaiting_input else view.status
        )

    @property
    def elapsed(self) -> str:
        return span(self.view.elapsed + self.working * (time.monotonic() - self._at), self.working)

    def status_of(self, node: NodeView) -> str:
        if node.status == "running" and self.view.status == "crashed":
            return "crashed"
        idle = node.kind == "stage" and self.view.status == "waiting"
        return "waiting" if node.status == "running" and (idle or self.asks(node)) else node.status

    def asks(self, node: NodeView) -> bool:
        return node.id in self._askers

    def counts(self, steps: Sequence[str]) -> Counter[str]:
        """How many steps of one layer have each status. A layer may have thousands, so it is kept until an update."""
        if (layer := (steps[0], len(steps))) not in self._counts:
            self._counts[layer] = Counter(self.status_of(self.nodes[step]) for step in steps)
        return self._counts[layer]

    def name_of(self, node: NodeView) -> str:
        return f"{self.nodes[node.within].name} › {node.title}" if node.within in self.nodes else node.title

    def model_of(self, node: NodeView) -> str:
        return node.model or self.models.get(node.id, "")

    def took(self, node: NodeView) -> str:
        if node.ended_at is None and self.status_of(node) != "running":
            return ""
        return span(node.took, node.ended_at is None)


def span(seconds: float, ticking: bool) -> str:
    """A clock that is going shows whole seconds."""
    return f"{max(0, int(seconds))}s" if ticking and seconds < 60 else duration(seconds)


def mark(status: str) -> Span:
    return STATUS_STYLES[status], f"{MARKS[status]} "


def cost(usage: Usage) -> str:
    return dollars(usage.cost) if usage.cost else f"{usage.tokens:,} tok" if usage.tokens else ""


def ago(moment: float) -> str:
    seconds = time.time() - moment
    units = ((86400, "d"), (3600, "h"), (60, "m"))
    return next((f"{int(seconds // size)}{unit} ago" for size, unit in units if seconds >= size), "just now")
