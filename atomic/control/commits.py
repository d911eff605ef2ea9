"""What `Runtime.on_commits` gives its listener.

A listener is called twice for every step of a run, so a step's details are worked out only if it asks for them.
"""

import bisect
import operator
from collections.abc import Callable

from atomic.control.lifecycle import LifecycleEvent, release_event, run_level_event
from atomic.control.node_views import Graph, exit_code_of, question_in, title_of
from atomic.control.updates import Update
from atomic.journal import events
from atomic.journal.selectors import SHOWN
from atomic.journal.state import Node, RunState
from atomic.journal.statuses import ENDED, StepStatus
from atomic.values.usage import Usage

_OPENED = operator.attrgetter("opened")
_LATER_STEP_EVENTS = (events.StepFinished, events.StepRestarted, events.StepMarked)


class StepChange:
    """Says that a step has begun, changed its status or ended. Its properties give the step as it is when read."""

    __slots__ = ("_clock", "_node", "_state", "index", "is_end")

    def __init__(self, state: RunState, node: Node, is_end: bool, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._state = state
        self._node = node
        self.index = node.index
        """The step's place in the order of starts."""
        self.is_end = is_end
        """Whether this change ended the step."""

    @property
    def id(self) -> str:
        """The step's id."""
        return self._state.node_id(self._node)

    @property
    def kind(self) -> str:
        """`stage`, `tool`, `gate`, `timer` or `workflow`."""
        return self._node.start.kind

    @property
    def title(self) -> str:
        """The step's name, or the question of a gate that was given none, with its key."""
        return title_of(self._node.start.name, question_in(self._node), self._node.start.item_key)

    @property
    def exit_code(self) -> int | None:
        """How the step's command ended, if it has one."""
        return exit_code_of(self._node)

    @property
    def status(self) -> StepStatus:
        """The step's status."""
        return self._node.status

    @property
    def depth(self) -> int:
        """How many nested workflows the step is inside."""
        if self._node.start.within is None:
            return 0
        return sum(outer.start.kind == "workflow" for outer in self._state.enclosing(self._node))

    @property
    def took(self) -> float:
        """Seconds of work so far."""
        node = self._node
        return (node.ended_at or self._clock()) - node.start.at - node.idle

    @property
    def usage(self) -> Usage:
        """What the step has spent."""
        return self._node.usage

    @property
    def error(self) -> str | None:
        """The message of the step's error, if it has one."""
        return self._node.error.message if self._node.error else None

    @property
    def reuse(self) -> str | None:
        """In a fork, `reused` or else why the step ran again."""
        if not self._state.created.forked_from:
            return None
        verdicts = Graph(self._state).verdicts(self._node)
        return next(filter(None, verdicts), "reused") if verdicts else None


Change = StepChange | LifecycleEvent
"""A change of a step, or an event of the whole run, whose target is `run`, `log`, `warning` or `release`."""


def changes_in(update: Update, clock: Callable[[], float]) -> list[Change]:
    """Return what a commit or a release has changed, in order."""
    state = update.state
    changes: list[Change] = []
    version = update.version - len(update.events)
    for event in update.events:
        version += 1
        if isinstance(event, events.StepStarted):
            node = state.nodes[bisect.bisect_left(state.nodes, version, key=_OPENED)]
            is_end = False
        elif isinstance(event, _LATER_STEP_EVENTS):
            node = state.nodes[event.step]
            is_end = _ends_step(event)
        else:
            if of_run := run_level_event(update, event, version, logs=True):
                changes.append(of_run)
            continue
        if node.start.kind in SHOWN:
            changes.append(StepChange(state, node, is_end, clock))
    if update.released:
        changes.append(release_event(update))
    return changes


def _ends_step(event: events.Event) -> bool:
    return isinstance(event, events.StepFinished) or (isinstance(event, events.StepMarked) and event.status in ENDED)
