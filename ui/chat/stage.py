"""The chat of one stage: steering while it is live, and a post-mortem once it has finished."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from atomic.actors.requests import TaskView
from atomic.control.node_views import NodeView
from atomic.control.reading import look_at
from atomic.journal.statuses import ENDED
from atomic.ui.chat.tasks import inspect_tasks
from atomic.ui.chat.view import Chat
from atomic.ui.runs import cost, mark
from atomic.ui.terminal.lines import Line, hints, rule, shorten, spread
from atomic.ui.terminal.theme import STATUS_STYLES
from atomic.values.errors import InvalidInput

if TYPE_CHECKING:
    from atomic.ui.graph.view import GraphView


class StageChat(Chat):
    def __init__(self, graph: "GraphView", step: str) -> None:
        super().__init__(graph.app, Path(graph.run.view.cwd))
        self._graph, self._step = graph, step
        self._opening = trio.Lock()
        self._put_off: str | None = None
        """The question that the user has closed without an answer."""

    @property
    def node(self) -> NodeView:
        return self._graph.run.nodes[self._step]

    async def live(self) -> None:
        graph, self._put_off = self._graph, None
        if self.app.local:
            state, _ = await look_at(self.app.runtime.host, graph.run_id)
            if setup := state.stage_setups.get(self.node.index):
                self.cwd = Path(setup.cwd)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._questions)
            while not self.session:
                owner = graph.run.view.owner_pid
                async with self.app.runtime.stream(graph.run_id, self._step) as items:
                    async for item in items:
                        if not self.session:
                            self.transcript.apply(item.event)
                            self.app.refresh()
                await graph.until_new_owner(owner)

    async def _questions(self) -> None:
        graph, answered = self._graph, set[str | None]()

        def due(_: object) -> bool:
            question = graph.question_at(self._step)
            return question is not None and question.prompt_id not in {*answered, self._put_off}

        while True:
            await graph.changes.until(due)
            await self.until_not_typing()
            if question := graph.question_at(self._step):
                if await graph.answer(question, self):
                    answered.add(question.prompt_id)
                else:
                    self._put_off = question.prompt_id

    def offer(self, words: Sequence[str]) -> Mapping[str, str]:
        known = self.app.runtime.host.services.resources.commands if self.app.local and not words else {}
        skills = {f"/{name}": about for name, about in known.items() if name.startswith("skill:")}
        return {} if words else {"/tasks": "Inspect background commands and subagents", **skills}

    async def send(self, text: str, follow_up: bool) -> None:
        runtime, run_id, status = self.app.acting(), self._graph.run_id, self.node.status
        if text == "/tasks":
            await inspect_tasks(self)
        elif status in ENDED and self.app.local:
            async with self._opening:
                if not self.session:
                    await self.app.nursery.start(self._post_mortem)
            await self.say(text, follow_up)
        elif status in ENDED:
            self.transcript.add("user", text)
            self.tell(await runtime.chat(run_id, self._step, text), "assistant")
        else:
            if text.startswith("/skill:"):
                if not self.app.local or status == "blocked":
                    raise InvalidInput("Skills are not available in this stage now.")
                text = runtime.host.services.resources.expand(text)
            async with self._sending:
                outcome = await runtime.steer(run_id, self._step, text, follow_up=follow_up)
            view = self._graph.run.view
            if status == "paused" and view.owner_pid and view.status != "paused":
                await runtime.resume(run_id, stage_id=self._step)
            elif status != "running" or not view.owner_pid:
                self.tell(outcome.message)

    async def _post_mortem(self, task_status: "trio.TaskStatus[None]") -> None:
        """It stays open until its stage is tried again, so that an answer goes on while the user looks elsewhere."""
        graph = self._graph
        async with self.app.runtime.open_post_mortem(graph.run_id, self._step, human_input=self.put) as session:
            self.cwd = session.cwd
            with self.showing(session):
                task_status.started()
                await graph.changes.until(lambda _: self.node.status not in ENDED)

    async def interrupt(self) -> None:
        if self.session and self.session.busy:
            await super().interrupt()
        elif self.activity():
            await self.app.runtime.pause(self._graph.run_id, stage_id=self._step)
        else:
            self.app.up()

    def dequeue(self) -> None:
        async def withdraw() -> None:
            async with self._sending:
                self.restore(await self.app.acting().withdraw(self._graph.run_id, self._step))

        if self.session:
            super().dequeue()
        elif self.node.status not in ENDED:
            self.app.spawn(withdraw)

    async def tasks(self, only: str | None = None) -> list[TaskView]:
        if self.session:
            return await super().tasks(only)
        return await self.app.runtime.tasks(self._graph.run_id, self._step, only)

    async def act_on_task(self, task_id: str, line: str | None) -> None:
        if self.session:
            return await super().act_on_task(task_id, line)
        await self.app.acting().task(self._graph.run_id, self._step, task_id, line=line, cancel=line is None)

    def press(self, key: str) -> None:
        bound, graph = functools.partial(self.keys.matches, key), self._graph
        if bound("app.clear") and not self.composer.text:
            self.app.up()
        elif bound("tui.input.submit") and not self.composer.text and graph.question_at(self._step):
            self._put_off = None
            graph.changes.touch()
        elif bound("tui.input.submit") and not self.composer.text and self.node.status == "paused":
            alone = self._step if graph.run.view.owner_pid and graph.run.view.status != "paused" else None
            self.app.spawn(functools.partial(self.app.acting().resume, graph.run_id, stage_id=alone))
        else:
            super().press(key)

    def activity(self) -> str | None:
        if self.session:
            return super().activity()
        return super().activity() or "Working" if self._graph.run.status_of(self.node) == "running" else None

    def label(self) -> Line:
        return [("accent", "[stage: "), *shorten([("accent", self.node.name)], 24), ("accent", "]")]

    def body(self, width: int, height: int) -> list[Line]:
        run, node = self._graph.run, self.node
        status = run.status_of(node)
        path: Line = [("muted", f"{run.view.name} › ")] if width >= 80 else []
        right = [(STATUS_STYLES[status], status), ("muted", f"  {run.took(node)}".rstrip() + " ")]
        head = spread([("", " "), mark(status), *path, ("bold", run.name_of(node))], right, width)
        return [head, rule([], width), *super().body(width, max(1, height - 2))]

    def foot(self, width: int, height: int) -> list[Line]:
        node = self.node
        status = self._graph.run.status_of(node)
        waiting = "Enter opens its question" if self._graph.run.asks(node) else "Tell it how to go on"
        words = {"paused": "Enter resumes, with any message", "waiting": waiting}
        self.placeholder = "Ask about its work" if status in ENDED else words.get(status, "Steer this stage")
        if not self.session:
            self.facts = [self.transcript.model or node.model or "", cost(node.usage)]
        return super().foot(width, height)

    def status(self, width: int) -> list[Line]:
        label = self.keys.label
        more = (
            [] if self.dialog else [(label("app.message.followUp"), "follow up"), (label("app.tools.expand"), "expand")]
        )
        return [*self.app.elsewhere(), [("", " "), *hints([("ctrl+x", "return to graph"), *more], width - 1)]]
