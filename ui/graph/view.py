"""A run's graph, as it changes."""

from typing import TYPE_CHECKING

import trio

from atomic.actors.core import Watched, lone
from atomic.control.drawing import MARKS
from atomic.control.node_views import NodeView
from atomic.control.views import PendingInput, RunView
from atomic.ui.chat.stage import StageChat
from atomic.ui.graph.drawing import Drawing
from atomic.ui.graph.revisions import Revisions
from atomic.ui.graph.step_card import StepCard
from atomic.ui.graph.viewport import Viewport
from atomic.ui.runs import Tracked, cost, mark
from atomic.ui.terminal.lines import Line, hints, joined, paragraph, rule, shorten, spread
from atomic.ui.terminal.theme import STATUS_STYLES
from atomic.ui.widgets.dialogs import Dialog, Picker, Row
from atomic.ui.widgets.questions import dialog_for
from atomic.ui.widgets.view import View
from atomic.values.errors import AtomicError
from atomic.values.terminal import one_line

if TYPE_CHECKING:
    from atomic.ui.app import App

_DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1), "k": (0, -1), "j": (0, 1)}
_HEAD = 2


class GraphView(View):
    def __init__(self, app: "App", view: RunView) -> None:
        super().__init__(app)
        self.run, self.run_id = Tracked(view), view.run_id
        self.changes = Watched(None)
        self.focus: str | None = None
        self._following = True
        """Until the user moves it, the focus goes where the work is."""
        self._chats: dict[str, StageChat] = {}
        self._questions: dict[tuple[str, object], Dialog] = {}
        self._lost = ""
        """Why it no longer follows the run."""
        self._port = Viewport()
        self._follow()

    # Following the run.

    async def live(self) -> None:
        self._following, self._lost = True, ""
        try:
            await self._observe()
        except* AtomicError as group:
            self._lost = f"This view has stopped following the run. {lone(group)}"

    async def _observe(self) -> None:
        async with trio.open_nursery() as nursery, self.app.runtime.observe(self.run_id) as frames:
            nursery.start_soon(self._listen)
            async for frame in frames:
                self.run.update(frame.runs[0])
                self._follow()
                self.changes.touch()
                self.app.refresh()
            nursery.cancel_scope.cancel()

    async def until_new_owner(self, owner: int | None) -> None:
        with trio.move_on_after(1 if self.run.view.owner_pid else float("inf")):
            await self.changes.until(lambda _: self.run.view.owner_pid != owner)

    async def _listen(self) -> None:
        while True:
            owner = self.run.view.owner_pid
            async with self.app.runtime.stream(self.run_id) as items:
                async for item in items:
                    if self.run.hear(item.stage_id, item.event):
                        self.app.refresh()
            self.run.forget_stream()
            await self.until_new_owner(owner)

    def _follow(self) -> None:
        run = self.run
        if not self._following or not run.nodes:
            return
        asking = [each.stage_id or each.prompt_id for each in run.view.awaiting_input]
        if not asking and self.focus and run.nodes[self.focus].status == "running":
            return
        wanted = ("failed", "blocked") if run.view.status in ("failed", "blocked") else ("running", "paused")
        busy = (node.id for node in run.nodes.values() if node.status in wanted and node.kind != "workflow")
        self.focus = next(iter(asking), None) or next(busy, None) or next(reversed(run.nodes))

    # Acting.

    def question_at(self, step: str | None) -> PendingInput | None:
        return next((each for each in self.run.view.awaiting_input if step in (each.prompt_id, each.stage_id)), None)

    async def answer(self, question: PendingInput, on: View) -> bool:
        """Whether the question is closed. If the user puts it off, its draft is kept."""
        prompt_id, app = question.prompt_id, self.app
        factory = await app.widget_of(question) if question.kind == "custom" else None
        dialog = self._questions.get((prompt_id, factory)) or dialog_for(self.keys, question, factory)
        self._questions[prompt_id, factory] = dialog
        stage = self.run.nodes.get(question.stage_id or "")
        dialog.title = "AWAITING INPUT" + (f" [stage: {stage.name}]" if stage else "")
        dialog.heading = [f"? {self.run_id}", self.run.view.name]

        def is_open() -> bool:
            return any(each.prompt_id == prompt_id for each in self.run.view.awaiting_input)

        async def close_when_answered() -> None:
            await self.changes.until(lambda _: not is_open())
            dialog.finish(None)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(close_when_answered)
            reply = await on.ask(dialog)
            nursery.cancel_scope.cancel()
        if reply is not None:
            try:
                await app.runtime.answer(self.run_id, reply, prompt_id=prompt_id)
            except AtomicError as error:
                on.tell(str(error), "error")
                return False
            self._questions.pop((prompt_id, factory), None)
            self._following = True
            if not self.run.view.owner_pid:
                app.flash("Answered. No process has the run: press r in its graph to resume it.")
        return reply is not None or not is_open()

    def open(self, step: str) -> None:
        self._go(step)
        node = self.run.nodes[step]
        if node.kind == "stage":
            self._chats[step] = self._chats.get(step) or StageChat(self, step)
            self.app.push(self._chats[step])
        elif question := self.question_at(step):
            self.app.spawn_here(self.answer, question, self)
        else:
            self.app.push(StepCard(self, step))

    async def switch(self, kind: str | None = None) -> None:
        def row(node: NodeView) -> Row:
            status = self.run.status_of(node)
            return Row(
                node.id, f"{MARKS[status]} {self.run.name_of(node)}", f"{node.kind} · {status}", STATUS_STYLES[status]
            )

        rows = [row(node) for node in self.run.nodes.values() if kind in (None, node.kind)]
        if step := await self.ask(Picker(self.keys, "Steps", rows, search=True)):
            self.open(step)

    async def _control(self, resume: bool) -> None:
        runtime = self.app.acting()
        outcome = await (runtime.resume(self.run_id) if resume else runtime.pause(self.run_id))
        self.app.flash(outcome.message, "accent")

    def _go(self, step: str) -> None:
        self.focus, self._following, self._port.reveal = step, False, True

    def press(self, key: str) -> None:
        if key in ("escape", "ctrl+c", "h"):
            self.app.up()
        elif key == "/":
            self.app.spawn_here(self.switch)
        elif key == "v" and self.run.view.is_plan:
            self.app.push(Revisions(self))
        elif key in ("p", "r"):
            self.app.spawn(self._control, key == "r")
        elif key == "a" and (questions := self.run.view.awaiting_input):
            self.app.spawn_here(self.answer, self.question_at(self.focus) or questions[0], self)
        elif key == "enter" and self.focus:
            self.open(self.focus)
        elif key.startswith("shift+") and key[6:] in _DIRECTIONS:
            self.scroll(*_DIRECTIONS[key[6:]], 0)
        elif self.focus:
            self._move(key, self.focus)

    def _move(self, key: str, focus: str) -> None:
        port = self._port
        port.lay_out(self.run.nodes, port.width, now=True)  # The focus may be on a step that has not been drawn yet.
        if key in _DIRECTIONS:
            self._go(port.layout.toward(focus, *_DIRECTIONS[key]))
        elif key in ("tab", "shift+tab"):
            steps = list(port.layout.places)
            self._go(steps[(steps.index(focus) + (1 if key == "tab" else -1)) % len(steps)])
        elif key in ("home", "end"):
            self._go(next(iter(port.layout.places) if key == "home" else reversed(port.layout.places)))
        elif key in ("pageup", "pagedown"):
            self._go(port.page_from(focus, 1 if key == "pagedown" else -1))

    def scroll(self, across: int, down: int, y: int) -> None:
        self._following = False
        self._port.pan(across, down)

    def click(self, x: int, y: int) -> None:
        if _HEAD <= y < self.foot_top and (step := self._port.step_at(x, y - _HEAD)):
            self.open(step)

    # Drawing.

    def body(self, width: int, height: int) -> list[Line]:
        run, view, port = self.run, self.run.view, self._port
        if wait := port.lay_out(run.nodes, width):
            self.app.terminal.refresh_in(wait)
        port.reveal |= self._following
        port.frame(self.focus, max(1, height - _HEAD))
        facts = [view.progress, run.elapsed, cost(view.usage), view.run_id if width >= 120 else view.run_id[:8]]
        title = [("", " "), mark(run.status), ("bold", view.label or view.name)]
        title.append((STATUS_STYLES[run.status], f"  {run.status}"))
        right = joined(("muted", fact) for fact in (facts if width >= 80 else facts[1:2]))
        spinner = self.app.spinner() if run.working else MARKS["running"]
        rows = Drawing(run, port.layout, self.focus, spinner).rows(port.left, port.top, width, port.height)
        empty = [[], [("muted", "  No step has started.")]]
        edge = rule([("muted", f"more {port.beyond}")] if port.beyond else [], width)
        return [spread(title, [*right, ("", " ")], width), edge, *(rows if run.nodes else empty)]

    def _about(self, width: int) -> list[Line]:
        run, view = self.run, self.run.view
        node = run.nodes.get(self.focus or "")
        if self._lost:
            return paragraph(self._lost, width, "error")[:3]
        if question := self.question_at(self.focus) or next(iter(view.awaiting_input), None):
            return [[("question bold", "? "), ("question", one_line(question.message, 400))]]
        if error := (node and node.error) or view.error:
            return paragraph(error.message[:2000], width, "error")[:3]
        if node is None:
            return [[]]
        saying = " ".join(run.saying.get(node.id, "").split()) if node.status == "running" else ""
        parents = [run.nodes[parent].title for parent in node.parent_ids[:8] if parent in run.nodes]
        after = f"after {', '.join(parents) if len(parents) < 8 else f'{len(node.parent_ids)} steps'}" * bool(parents)
        name = run.name_of(node)
        facts = [saying[-max(10, width - len(name) - 3) :]] if saying else [run.model_of(node), cost(node.usage), after]
        return [joined([("bold", name), *(("muted", fact) for fact in facts)])]

    def foot(self, width: int, height: int) -> list[Line]:
        return [rule([], width), *([("", " "), *shorten(row, width - 2)] for row in self._about(width - 2))]

    def status(self, width: int) -> list[Line]:
        view, node = self.run.view, self.run.nodes.get(self.focus or "")
        here = self.question_at(self.focus)
        keys = [("ctrl+x", "main chat" if self.app.main else "leave")]
        if not self.dialog:
            keys.append(("enter", "attach" if node and node.kind == "stage" else "answer" if here else "inspect"))
            keys += [("a" * bool(view.awaiting_input and not here), "answer")]
            keys += [("v" * view.is_plan, "revisions")]
            live = bool(view.owner_pid) and self.run.status != "paused"
            held = bool(self.run.stages["paused"]) if view.owner_pid and view.status != "paused" else view.resumable
            keys += [("r" * held, "resume"), ("p" * live, "pause"), ("/", "search")]
            keys += [("←↑↓→", "move"), ("shift+←↑↓→", "pan")]
        return [*self.app.elsewhere(), [("", " "), *hints(keys, width - 1)]]
