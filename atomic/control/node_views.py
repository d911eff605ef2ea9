"""A run's steps as people and programs see them."""

import math
from collections.abc import Iterable, Sequence
from typing import get_args

import attrs

from atomic.journal.command_results import command_result
from atomic.journal.events import RecordedError
from atomic.journal.selectors import SHOWN
from atomic.journal.state import Node, RunState
from atomic.journal.statuses import StepStatus
from atomic.values.questions import QuestionKind
from atomic.values.records import Json, from_json, milliseconds
from atomic.values.terminal import one_line
from atomic.values.usage import Usage

LONG_LIST = 100
"""A list of more parents than this counts towards `MOST_REPEATED`."""
MOST_REPEATED = 250_000
"""How many ids a reply repeats in long lists of parents. A map after a map would otherwise take its size squared."""


class _Repeated(tuple[str, ...]):
    """Parents that an earlier node of the same reply has too."""


def _write_parents(ids: tuple[str, ...]) -> Json:
    return None if type(ids) is _Repeated else list(ids)


_PARENTS = {"write": _write_parents, "read": lambda ids, _: tuple(ids or ())}


@attrs.frozen
class Error:
    """Why a run or a step failed. Programs can rely on `code`, and `message` is for people."""

    code: str
    message: str

    @classmethod
    def of(cls, failure: RecordedError | None) -> "Error | None":
        """Return the error for a recorded failure, if there is one."""
        return cls(failure.code, failure.message) if failure else None


@attrs.define(kw_only=True)  # A run may have 100,000, and a frozen one takes three times as long to make.
class NodeView:
    """One step of a run: a stage, a tool node, a gate, a timer or a nested workflow."""

    id: str
    kind: str
    name: str
    status: StepStatus
    parent_ids: tuple[str, ...] = attrs.field(metadata={"json": _PARENTS})
    """The steps that it came directly after."""
    same_parents_as: str | None = None
    """An earlier node of the same reply that has this node's parents. In JSON, `parentIds` is then null."""
    index: int
    """Its place in the order of starts."""
    within: str | None = None
    """The nested workflow that it is part of."""
    depth: int = 0
    attempts: int
    """How many times it has been started."""
    started_at: float = milliseconds()
    ended_at: float | None = milliseconds()
    idle: float = milliseconds("idleMs")
    """Seconds since its start for which it was stopped, or had lost its process."""
    model: str | None
    """The model that a stage used."""
    usage: Usage
    error: Error | None
    reused: bool = False
    """Whether a fork took its result from the source run."""
    not_reused: str | None = None
    """Why a fork ran it."""
    phase: str | None = None
    """The phase to which a plan's node belongs."""
    question: str | None = None
    """A gate's question, on one line."""
    key: str | None = None
    """The key of the item that it works on, in a `ctx.map` that was given one."""
    exit_code: int | None = None
    """How its command ended. With `check=False`, or for a check that is tried again, a failed command completes."""
    queued: int = 0
    """The messages that wait for a stage which is not at work."""

    @property
    def title(self) -> str:
        """What to call the step: its name, or the question of a gate that was given none, with its key."""
        return title_of(self.name, self.question, self.key)

    @property
    def mark(self) -> StepStatus:
        """The status whose symbol the step gets."""
        return mark_for(self.status, self.exit_code)

    def took_until(self, now: float) -> float:
        """Return the step's seconds of work. Those of a step that has not ended are counted up to `now`."""
        return (self.ended_at or now) - self.started_at - self.idle


def read_nodes(data: Json) -> tuple[NodeView, ...]:
    """Return the nodes in a JSON reply, each with all its parents."""
    nodes: tuple[NodeView, ...] = from_json(data, tuple[NodeView, ...], "nodes")
    long = {node.id: _Repeated(node.parent_ids) for node in nodes if len(node.parent_ids) > LONG_LIST}
    for node in nodes:
        if node.same_parents_as:
            node.parent_ids = long[node.same_parents_as]
    return nodes


def question_in(node: Node) -> str | None:
    """Return a gate's question on one line, or `None` for any other step."""
    question = node.details.get("question") if node.start.kind == "gate" else None
    return one_line(question["message"], 200) if question else None


def title_of(name: str, question: str | None, key: str | None) -> str:
    """Return a step's title. A gate with no name of its own is named after its kind, so its question says more."""
    title = question if question and name in get_args(QuestionKind) else name
    return f"{title} [{key}]" if key and key not in title else title


def exit_code_of(node: Node) -> int | None:
    """Return the exit status of a step's command, if it has ended."""
    result = command_result(node)
    return result["exit_code"] if result else None


def mark_for(status: StepStatus, exit_code: int | None) -> StepStatus:
    """Return the status whose symbol a step gets. A command that failed is marked so, even if its step completed."""
    return "failed" if exit_code and status == "completed" else status


class Graph:
    """Makes the views of a run's nodes, with the edges between the steps that people see."""

    def __init__(self, state: RunState, *, owned: bool = True) -> None:
        self._state = state
        self._stopped_at = None if owned else state.updated_at
        self._ids: dict[int, str] = {}
        self._ends: dict[int, tuple[str, ...]] = {}
        """The ids of each nested workflow's last steps, by its index."""
        self._shared: dict[int, tuple[str, ...]] = {}
        """What `_after` has returned, by the identity of the sequence of parents."""
        self._inside: dict[int, list[Node]] | None = None
        """The visible steps directly within each step, once any have been asked for."""
        self._prompts: dict[int | None, list[Node]] = {}
        """The steps directly within each step, among those from the index `_prompts_from` on."""
        self._prompts_from = math.inf

    def id(self, index: int) -> str:
        """Return the id of the step with this index."""
        node_id = self._ids.get(index)
        if node_id is None:
            node_id = self._ids[index] = self._state.node_id(self._state.nodes[index])
        return node_id

    def _after(self, steps: Sequence[int]) -> tuple[str, ...]:
        """Return the ids of the visible nodes that a step with these parents comes after."""
        if not steps:
            return ()
        if len(steps) == 1:
            return self._end_of(steps[0])
        if id(steps) not in self._shared:  # Siblings share one tuple, which may be long.
            self._shared[id(steps)] = tuple(dict.fromkeys(end for step in steps for end in self._end_of(step)))
        return self._shared[id(steps)]

    def _end_of(self, index: int) -> tuple[str, ...]:
        """Return the visible nodes that stand for a step: a prompt's stage, or a nested workflow's last steps."""
        node = self._state.nodes[index]
        if node.start.kind == "tool":
            return (self.id(index),)
        if node.start.kind == "prompt" and node.start.within is not None:
            if index not in self._ends:
                self._ends[index] = self._end_of_prompt(node, node.start.within)
            return self._ends[index]
        if node.start.kind not in SHOWN:
            return self._after(node.parents)
        inner = self._steps_in(index) if node.start.kind == "workflow" else []
        if inner:
            if index not in self._ends:
                followed = {end for each in inner for end in self._after(each.parents)}
                ends = (end for each in inner for end in self._end_of(each.index) if end not in followed)
                self._ends[index] = tuple(ends)
            return self._ends[index]
        return (self.id(index),)

    def _end_of_prompt(self, prompt: Node, stage: int) -> tuple[str, ...]:
        """Return a prompt's stage, or else the last step that came between two of its prompts, such as a check."""
        between = None
        node = prompt
        while len(node.parents) == 1 and node.parents[0] > stage:
            node = self._state.nodes[node.parents[0]]
            if node.start.kind != "prompt":
                between = between or node
            elif node.start.within != stage:
                break
            elif between:
                return self._end_of(between.index)
        return (self.id(stage),)

    def _steps_in(self, index: int) -> list[Node]:
        if self._inside is None:
            self._inside = {}
            for node in self._state.nodes:
                if node.start.within is not None and node.start.kind in SHOWN:
                    self._inside.setdefault(node.start.within, []).append(node)
        return self._inside.get(index, [])

    def view(self, node: Node) -> NodeView:
        """Return the view of one step."""
        start = node.start
        view = NodeView(
            id=self.id(node.index),
            kind=start.kind,
            name=start.name,
            status=node.status,
            parent_ids=self._after(node.parents),
            index=node.index,
            attempts=node.attempts,
            started_at=start.at,
            ended_at=self._stopped_at if node.status == "running" else node.ended_at,
            idle=node.idle,
            model=node.model,
            usage=node.usage,
            error=Error.of(node.error) if node.error else None,
            key=start.item_key,
            exit_code=exit_code_of(node),
        )
        if start.within is not None:
            self._place_in_enclosing(view, node)
        if start.kind == "gate":
            view.question = question_in(node)
        if self._state.plan and start.block and start.name in self._state.plan.stages:
            view.phase = self._state.plan.stages[start.name].phase
        if self._state.created.forked_from:
            verdicts = self.verdicts(node)
            view.reused = bool(verdicts) and not any(verdicts)
            view.not_reused = next(filter(None, verdicts), None)
        return view

    def _place_in_enclosing(self, view: NodeView, node: Node) -> None:
        """Give a view its nested workflow and depth. The first step inside another comes after that one."""
        shown = [outer for outer in self._state.enclosing(node) if outer.start.kind in SHOWN]
        workflows = [outer for outer in shown if outer.start.kind == "workflow"]
        if workflows:
            view.within = self.id(workflows[0].index)
            view.depth = len(workflows)
        if shown and not view.parent_ids:
            view.parent_ids = (self.id(shown[0].index),)

    def verdicts(self, node: Node) -> list[str | None]:
        """Return why a fork ran the step, or each prompt of a stage that has several. `None` means reused."""
        steps = [node]
        if node.start.block and node.start.kind == "stage":
            steps = self._prompts_of(node.index)
        verdicts = self._state.verdicts
        return [verdicts[step.index].why for step in steps if step.index in verdicts]

    def _prompts_of(self, index: int) -> list[Node]:
        if index < self._prompts_from:  # A stage's prompts come after it, so a recent stage needs only a short look.
            self._prompts_from = index
            self._prompts = {}
            for node in self._state.nodes[index:]:
                self._prompts.setdefault(node.start.within, []).append(node)
        return self._prompts.get(index, [])

    def views(self, nodes: Iterable[Node]) -> tuple[NodeView, ...]:
        """Return the views of those nodes that people see. Past `MOST_REPEATED`, long lists of parents are shared."""
        views = tuple([self.view(node) for node in nodes if node.start.kind in SHOWN])
        first_with: dict[int, tuple[str, _Repeated]] = {}
        repeated = 0
        for view in views:
            parents = view.parent_ids
            if len(parents) <= LONG_LIST:
                continue
            if id(parents) not in first_with:
                first_with[id(parents)] = view.id, _Repeated(parents)
                continue
            repeated += len(parents)
            if repeated > MOST_REPEATED:
                view.same_parents_as, view.parent_ids = first_with[id(parents)]
        return views
