"""Runs as the subscriptions have reported them, and the words and marks in which they are shown."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from atomic.control.drawing import MARKS
from atomic.control.node_views import NodeView
from atomic.control.views import PendingInput, RunView
from atomic.journal.codec import as_json
from atomic.ui.terminal.lines import Span
from atomic.ui.terminal.theme import STATUS_STYLES
from atomic.values.records import Json
from atomic.values.terminal import dollars, duration
from atomic.values.usage import Usage

if TYPE_CHECKING:
    from atomic.agent.collector import AgentStatus

_UNITS_OF_AGE = ((86400, "d"), (3600, "h"), (60, "m"))


class TrackedRun:
    """A run's latest view, with all the nodes that the frames of `observe` have brought so far."""

    def __init__(self, view: RunView) -> None:
        self.nodes: dict[str, NodeView] = {}
        self.stage_counts: Counter[str] = Counter()
        """How many stages have each status."""
        self.running_tools: dict[str, str] = {}
        """The name of each tool node that is running, by its id."""
        self.agents: dict[str, AgentStatus] = {}
        """What each stage's agent is doing, as far as the run's stream has told."""
        self.upcoming: tuple[str, ...] = ()
        """The ids of a plan's nodes that have not started. They come last in `nodes`, and leave when they start."""
        self.update(view)

    def update(self, view: RunView) -> None:
        """Take in a newer view, which may have only the nodes that have changed."""
        self.view = view
        self._updated_at = time.monotonic()
        self._asking_steps = {step for each in view.awaiting_input for step in (each.prompt_id, each.stage_id)}
        self._layer_counts: dict[tuple[str, int], Counter[str]] = {}
        for step in self.upcoming:
            del self.nodes[step]
        self.upcoming = tuple(node.id for node in view.upcoming)
        for node in (*view.nodes, *view.upcoming):
            if node.kind == "stage":
                if node.id in self.nodes:
                    self.stage_counts[self.nodes[node.id].status] -= 1
                self.stage_counts[node.status] += 1
            elif node.kind == "tool" and node.status == "running":
                self.running_tools[node.id] = node.name
            else:
                self.running_tools.pop(node.id, None)
            self.nodes[node.id] = node

    def forget_stream(self) -> None:
        """Drop the queues and status lines of a stream that has ended. The next stream repeats those that hold."""
        for agent in self.agents.values():
            agent.steering = ()
            agent.follow_up = ()
            agent.status_lines.clear()

    @property
    def working(self) -> bool:
        """Whether the run is doing anything, so that its clock goes."""
        return self.view.status == "running"

    @property
    def status(self) -> str:
        """The run's status, in the word that `atomic status` has for it."""
        return self.view.status

    @property
    def is_held(self) -> bool:
        """Whether it is paused, or waits for nothing but its paused stages."""
        if self.view.status == "waiting":
            return self.stage_counts["paused"] > 0 and not self.view.awaiting_input
        return self.view.status == "paused"

    @property
    def result(self) -> Json:
        """The run's result as plain data, whatever type it has in this process."""
        return as_json(self.view.result)

    @property
    def elapsed(self) -> str:
        """How long the run has worked, as text."""
        seconds = self.view.elapsed
        if self.working:
            seconds += time.monotonic() - self._updated_at
        return clock_text(seconds, ticking=self.working)

    def question_at(self, step: str | None) -> PendingInput | None:
        """Return the open question of a gate or a stage, if it has one."""
        for question in self.view.awaiting_input:
            if step in (question.prompt_id, question.stage_id):
                return question
        return None

    def is_asking(self, node: NodeView) -> bool:
        """Tell whether a step has an open question."""
        return node.id in self._asking_steps

    def status_of(self, node: NodeView) -> str:
        """Return the status to show for a step, which for an unfinished one depends on its run."""
        if node.status != "running":
            return node.status
        if self.view.status == "crashed":
            return "crashed"
        if self.is_asking(node) or (node.kind == "stage" and self.view.status == "waiting"):
            return "waiting"
        return "running"

    def mark_of(self, node: NodeView) -> str:
        """Return the status whose symbol and colour a step gets."""
        return self.status_of(node) if node.mark == node.status else node.mark

    def words_for(self, node: NodeView) -> str:
        """Return a step's status in words, or the exit status of its command if that failed."""
        return f"exit {node.exit_code}" if node.exit_code else self.status_of(node)

    def count_statuses(self, layer: Sequence[str]) -> Counter[str]:
        """Return how many steps of a layer have each status. It may have thousands, so this is kept until an update."""
        key = (layer[0], len(layer))
        if key not in self._layer_counts:
            self._layer_counts[key] = Counter(self.mark_of(self.nodes[step]) for step in layer)
        return self._layer_counts[key]

    def name_of(self, node: NodeView) -> str:
        """Return a step's title, after the name of the step that contains it."""
        if node.within in self.nodes:
            return f"{self.nodes[node.within].name} › {node.title}"
        return node.title

    def model_of(self, node: NodeView) -> str:
        """Return a stage's model, or an empty text while that is unknown."""
        if not node.model and node.id in self.agents:
            return self.agents[node.id].model
        return node.model or ""

    def time_of(self, node: NodeView) -> str:
        """Return how long a step took or has been running, or an empty text if it is only waiting."""
        unfinished = node.ended_at is None
        if unfinished and self.status_of(node) != "running":
            return ""
        return clock_text(node.took_until(time.time()), ticking=unfinished)

    def queued_for(self, node: NodeView) -> int:
        """Return how many messages wait for a stage. While it runs, its stream knows that before the journal does."""
        if node.status == "running" and self.view.owner_pid:
            agent = self.agents.get(node.id)
            return len(agent.steering) + len(agent.follow_up) if agent else 0
        return node.queued

    def startup_of(self, node: NodeView) -> str:
        """Return what a stage is doing before its first request, or an empty text once it has made that."""
        if node.kind != "stage" or self.status_of(node) != "running":
            return ""
        if node.id in self.agents and self.agents[node.id].startup:
            return self.agents[node.id].startup
        return "" if self.model_of(node) else "starting"

    def latest_words_of(self, node: NodeView) -> str:
        """Return the end of what a running stage has said or done in this turn, on one line."""
        if node.status != "running" or node.id not in self.agents:
            return ""
        agent = self.agents[node.id]
        text = agent.recent_text
        if agent.tool:
            text = f"Running {agent.tool.tool_name}. {text}"
        return " ".join(text.split())


def clock_text(seconds: float, *, ticking: bool) -> str:
    """Return a length of time as text. A clock that is going shows whole seconds."""
    if ticking and seconds < 60:
        return f"{max(0, int(seconds))}s"
    return duration(seconds)


def status_mark(status: str) -> Span:
    """Return a status's symbol in its colour, with a space after it."""
    return STATUS_STYLES[status], f"{MARKS[status]} "


def cost_text(usage: Usage) -> str:
    """Return what was spent in dollars, or in tokens if the price is unknown. Nothing spent is an empty text."""
    if usage.cost:
        return dollars(usage.cost)
    if usage.tokens:
        return f"{usage.tokens:,} tok"
    return ""


def ago(moment: float) -> str:
    """Return how long ago a time of day was, such as `3h ago`."""
    seconds = time.time() - moment
    for size, unit in _UNITS_OF_AGE:
        if seconds >= size:
            return f"{int(seconds // size)}{unit} ago"
    return "just now"
