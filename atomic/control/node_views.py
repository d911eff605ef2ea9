"""A run's steps as people and programs see them."""

import time
from collections.abc import Iterable, Sequence
from typing import get_args

import attrs

from atomic.journal.events import Failure
from atomic.journal.selectors import SHOWN
from atomic.journal.state import Node, RunState
from atomic.journal.statuses import StepStatus
from atomic.values.questions import QuestionKind
from atomic.values.records import Json, from_json, milliseconds
from atomic.values.terminal import one_line
from atomic.values.usage import Usage

LONG_LIST, MOST_REPEATED = 100, 250_000
"""A reply repeats so many ids in long lists of parents. Or a map after a map would take the square of its size."""


class _Repeated(tuple[str, ...]):
    """Parents that an earlier node of the same reply has too."""


_PARENTS = {"write": lambda ids: None if type(ids) is _Repeated else list(ids), "read": lambda ids, _: tuple(ids or ())}


@attrs.frozen
class Error:
    code: str
    message: str

    @classmethod
    def of(cls, failure: Failure | None) -> "Error | None":
        return cls(failure.code, failure.message) if failure else None


@attrs.define(kw_only=True)  # A run may have 100,000, and a frozen one takes three times as long to make.
class NodeView:
    id: str
    kind: str
    name: str
    status: StepStatus
    parent_ids: tuple[str, ...] = attrs.field(metadata={"json": _PARENTS})
    same_parents_as: str | None = None
    """An earlier node of the reply. In JSON, `parentIds` is then null."""
    index: int
    """Its place in the order of starts."""
    within: str | None
    """The nested workflow that it is part of."""
    depth: int
    attempts: int
    started_at: float = milliseconds()
    ended_at: float | None = milliseconds()
    idle: float = milliseconds("idleMs")
    """Seconds since its start for which it was stopped, or had lost its process."""
    model: str | None
    usage: Usage
    error: Error | None
    reused: bool = False
    """Whether a fork took its result from the source run."""
    not_reused: str | None = None
    """Why a fork ran it."""
    phase: str | None = None
    """Of a plan's node."""
    question: str | None = None
    """Of a gate, on one line."""
    queued: int = 0
    """The messages that wait for a stage which is not at work."""

    @property
    def title(self) -> str:
        return title_of(self.name, self.question)

    @property
    def took(self) -> float:
        """Seconds of work so far."""
        return (self.ended_at or time.time()) - self.started_at - self.idle


def read_nodes(data: Json) -> tuple[NodeView, ...]:
    """From the JSON of a reply, each with all its parents."""
    nodes: tuple[NodeView, ...] = from_json(data, tuple[NodeView, ...], "nodes")
    long = {node.id: _Repeated(node.parent_ids) for node in nodes if len(node.parent_ids) > LONG_LIST}
    for node in nodes:
        if node.same_parents_as:
            node.parent_ids = long[node.same_parents_as]
    return nodes


def question_in(node: Node) -> str | None:
    question = node.details.get("question") if node.start.kind == "gate" else None
    return one_line(question["message"], 200) if question else None


def title_of(name: str, question: str | None) -> str:
    """A gate that was given no name is named after its kind, and is better known by its question."""
    return question if question and name in get_args(QuestionKind) else name


class Graph:
    """Draws the recorded edges between the steps that people see."""

    def __init__(self, state: RunState, *, owned: bool = True) -> None:
        self._state = state
        self._lost_at = None if owned else state.updated_at
        self._ids: dict[int, str] = {}
        self._ends: dict[int, tuple[str, ...]] = {}
        self._shared: dict[int, tuple[str, ...]] = {}
        self._inside: dict[int, list[Node]] | None = None
        self._prompts: dict[int | None, list[Node]] | None = None

    def id(self, index: int) -> str:
        if index not in self._ids:
            self._ids[index] = self._state.node_id(self._state.nodes[index])
        return self._ids[index]

    def _after(self, steps: Sequence[int]) -> tuple[str, ...]:
        if len(steps) == 1:
            return self._end_of(steps[0])
        if steps and id(steps) not in self._shared:  # Siblings share one tuple, which may be long.
            self._shared[id(steps)] = tuple(dict.fromkeys(end for step in steps for end in self._end_of(step)))
        return self._shared[id(steps)] if steps else ()

    def _end_of(self, index: int) -> tuple[str, ...]:
        """A prompt stands for its stage, and a nested workflow for its last steps."""
        node = self._state.nodes[index]
        if node.start.kind == "prompt" and node.start.within is not None:
            return (self.id(node.start.within),)
        if node.start.kind not in SHOWN:
            return self._after(node.parents)
        if node.start.kind == "workflow" and (inner := self._steps_in(index)):
            if index not in self._ends:
                followed = {end for each in inner for end in self._after(each.parents)}
                ends = (end for each in inner for end in self._end_of(each.index) if end not in followed)
                self._ends[index] = tuple(ends)
            return self._ends[index]
        return (self.id(index),)

    def _steps_in(self, index: int) -> list[Node]:
        if self._inside is None:
            self._inside = {}
            for node in self._state.nodes:
                if node.start.within is not None and node.start.kind in SHOWN:
                    self._inside.setdefault(node.start.within, []).append(node)
        return self._inside.get(index, [])

    def view(self, node: Node) -> NodeView:
        start = node.start
        children, holder = [], None
        if start.within is not None:
            children = [outer for outer in self._state.enclosing(node) if outer.start.kind == "workflow"]
            holder = next((outer for outer in self._state.enclosing(node) if outer.start.kind in SHOWN), None)
        verdicts = self._verdicts(node) if self._state.created.forked_from else ()
        return NodeView(
            id=self.id(node.index),
            kind=start.kind,
            name=start.name,
            status=node.status,
            parent_ids=self._after(node.parents) or ((self.id(holder.index),) if holder else ()),
            index=node.index,
            within=self.id(children[0].index) if children else None,
            depth=len(children),
            attempts=node.attempts,
            started_at=start.at,
            ended_at=self._lost_at if node.status == "running" else node.ended_at,
            idle=node.idle,
            model=node.model,
            usage=node.usage,
            error=Error.of(node.error) if node.error else None,
            reused=bool(verdicts) and not any(verdicts),
            not_reused=next(filter(None, verdicts), None) if verdicts else None,
            phase=self._phase(node),
            question=question_in(node),
        )

    def _verdicts(self, node: Node) -> list[str | None]:
        """A stage of several prompts has theirs."""
        prompts = node.start.block and node.start.kind == "stage"
        if prompts and self._prompts is None:
            self._prompts = {}
            for each in self._state.nodes:
                self._prompts.setdefault(each.start.within, []).append(each)
        own = (self._prompts or {}).get(node.index, []) if prompts else [node]
        verdicts = self._state.verdicts
        return [verdicts[each.index].why for each in own if each.index in verdicts]

    def _phase(self, node: Node) -> str | None:
        plan = self._state.plan
        if plan and node.start.block and node.start.name in plan.stages:
            return plan.stages[node.start.name].phase
        return None

    def views(self, nodes: Iterable[Node]) -> tuple[NodeView, ...]:
        views = tuple(self.view(node) for node in nodes if node.start.kind in SHOWN)
        firsts: dict[int, tuple[str, _Repeated]] = {}
        room = MOST_REPEATED
        for view in views:
            if len(parents := view.parent_ids) > LONG_LIST:
                if id(parents) not in firsts:
                    firsts[id(parents)] = view.id, _Repeated(parents)
                elif (room := room - len(parents)) < 0:
                    view.same_parents_as, view.parent_ids = firsts[id(parents)]
        return views
