"""The view of a run's graph, as it changes."""

from collections.abc import Awaitable, Callable
from typing import Protocol

import trio

from atomic.actors.core import lone
from atomic.control.drawing import MARKS
from atomic.control.node_views import NodeView
from atomic.control.views import PendingInput, RunView
from atomic.ui.chat.stage import StageChat
from atomic.ui.connection import RuntimeHandle
from atomic.ui.followed_run import FollowedRun
from atomic.ui.graph import actions
from atomic.ui.graph.drawing import Drawing
from atomic.ui.graph.pages import DiffPage, HelpPage, ResultPage, Revisions, StepCard
from atomic.ui.graph.preview import Preview
from atomic.ui.graph.viewport import Viewport
from atomic.ui.runs import cost_text, status_mark
from atomic.ui.terminal.lines import DIVIDER, Line, beside, cells, hints, joined, paragraph, rule, shorten, spread
from atomic.ui.terminal.theme import STATUS_STYLES
from atomic.ui.widgets.dialogs import Picker, Row
from atomic.ui.widgets.view import Display, View
from atomic.values.errors import AtomicError
from atomic.values.terminal import one_line
from atomic.values.usage import cached_text

_DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1), "k": (0, -1), "j": (0, 1)}
_HEADER_ROWS = 2
_PARENTS_NAMED = 7
_COLUMNS_FOR_PREVIEW = 110
_ROWS_FOR_PREVIEW = 20


class CoveredChat(Protocol):
    """The main chat, as the views that cover it see it."""

    def summary(self) -> list[Line]:
        """Return what the user should know about the chat meanwhile."""


class GraphView(View):
    """Shows a run's steps as cards, one of which has the focus, and opens a step's chat, question or result."""

    def __init__(
        self,
        display: Display,
        connection: RuntimeHandle,
        view: RunView,
        *,
        main_chat: CoveredChat | None,
        open_run: Callable[[str], Awaitable[None]],
    ) -> None:
        super().__init__(display)
        self._followed = FollowedRun(display, connection, view, on_answer=self._release_focus)
        self.run = self._followed.run
        self._connection = connection
        self._main_chat = main_chat
        self._focus: str | None = None
        self._focus_is_automatic = True
        """Until the user moves it, the focus goes where the work is."""
        self._stage_chats: dict[str, StageChat] = {}
        self._failure = ""
        """Why the view no longer follows the run."""
        self._open_run = open_run
        self._preview = Preview(display, self._followed)
        self._wants_preview = True
        self._has_preview = False
        """Whether this frame has it."""
        self._viewport = Viewport()
        self._upcoming = self.run.upcoming
        self._focus_on_work()

    # Following the run.

    async def follow(self) -> None:
        self._release_focus()
        self._failure = ""
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._preview.follow)
                await self._followed.follow(on_frame=self._take_frame)
                nursery.cancel_scope.cancel()
        except* AtomicError as group:
            self._failure = f"This view has stopped following the run. {lone(group)}"

    def update(self, view: RunView) -> None:
        """Catch up with what the run has done while the graph was closed."""
        self.run.update(view)
        self._take_frame()

    def _take_frame(self) -> None:
        if self._upcoming != self.run.upcoming:
            self._upcoming = self.run.upcoming
            self._viewport.forget_layout()
            if self._focus not in self.run.nodes:
                self._focus = None
                self._release_focus()
        self._focus_on_work()

    def _release_focus(self) -> None:
        self._focus_is_automatic = True

    def _focus_on_work(self) -> None:
        """Move an automatic focus to a question, or else to a step that is working or has failed, or the last."""
        nodes = self.run.nodes
        view = self.run.view
        if not self._focus_is_automatic or not nodes:
            return
        if view.awaiting_input:
            question = view.awaiting_input[0]
            self._focus = question.stage_id or question.prompt_id
            return
        if self._focus and nodes[self._focus].status == "running":
            return
        wanted = ("failed", "blocked") if view.status in ("failed", "blocked") else ("running", "paused")
        candidates = (node.id for node in nodes.values() if node.status in wanted and node.kind != "workflow")
        started = (node.id for node in reversed(nodes.values()) if node.kind != "planned")
        self._focus = next(candidates, None) or next(started, None)

    # Acting.

    def open(self, step: str) -> None:
        """Show a stage's chat, a gate's open question, or any other step's card."""
        if step not in self.run.nodes:  # It was a plan's pending node, and has started since it was listed.
            return
        self._focus_on(step)
        question = self.run.question_at(step)
        if self.run.nodes[step].kind == "stage":
            if step not in self._stage_chats:
                self._stage_chats[step] = StageChat(self.display, self._followed, step, self._main_chat_summary)
            self._cover_with(self._stage_chats[step])
        elif step in self.run.upcoming:
            self.display.flash("This node has not started.", "accent")
        elif question:
            self.display.spawn_in_view(self._followed.answer, question, self)
        else:
            self._cover_with(StepCard(self.display, self._followed, step))

    async def pick_step(self, kind: str | None = None) -> None:
        """List the steps, or those of one kind, and open the one that the user picks."""
        rows = []
        for node in self.run.nodes.values():
            if kind in (None, node.kind):
                status = self.run.mark_of(node)
                label = f"{MARKS[status]} {self.run.name_of(node)}"
                rows.append(
                    Row(node.id, label, f"{node.kind} · {self.run.words_for(node)}", style=STATUS_STYLES[status])
                )
        step = await self.ask(Picker(self.keys, "Steps", rows, search=True))
        if step:
            self.open(step)

    async def _show_diff(self) -> None:
        diff = await self._connection.runtime.diff(self._followed.run_id, readable=True)
        self._cover_with(DiffPage(self.display, self._followed, diff))

    async def _fork_from(self, step: str) -> None:
        if run_id := await actions.fork(self, self._followed, step):
            if self._main_chat:  # The fork's graph takes this one's place.
                self.display.go_up()
            await self._open_run(run_id)

    def _cover_with(self, view: View) -> None:
        self._preview.show(None)  # The next frame of the graph shows it again.
        self.display.push(view)

    def _focus_on(self, step: str) -> None:
        self._focus = step
        self._focus_is_automatic = False
        self._viewport.must_show_focus = True

    def _nearest_question(self) -> PendingInput | None:
        """Return the question of the step in focus, or else the run's first."""
        return self.run.question_at(self._focus) or next(iter(self.run.view.awaiting_input), None)

    def press(self, key: str) -> None:
        if key in ("escape", "ctrl+c", "h"):
            self.display.go_up()
        elif key == "/":
            self.display.spawn_in_view(self.pick_step)
        elif key == "v" and self.run.view.is_plan:
            self._cover_with(Revisions(self.display, self._followed))
        elif key == "p":
            self.display.spawn(actions.pause, self, self._followed)
        elif key == "r":
            self.display.spawn(actions.resume, self, self._followed)
        elif key == "q" and self.run.view.owner_pid:
            self.display.spawn(actions.quit_run, self, self._followed)
        elif key == "f" and self._focus and self._focus not in self.run.upcoming:
            self.display.spawn(self._fork_from, self._focus)
        elif key == "d":
            self.display.spawn_in_view(self._show_diff)
        elif key == "o":
            self._cover_with(ResultPage(self.display, self._followed))
        elif key == "?":
            self._cover_with(HelpPage(self.display, self._followed))
        elif key == "i":
            self._wants_preview = not self._wants_preview
        elif key == "a" and self.run.view.awaiting_input:
            self.display.spawn_in_view(self._followed.answer, self._nearest_question(), self)
        elif key == "enter" and self._focus:
            self.open(self._focus)
        elif key.startswith("shift+") and key.removeprefix("shift+") in _DIRECTIONS:
            across, down = _DIRECTIONS[key.removeprefix("shift+")]
            self.scroll(across, down, 0)
        elif self._focus:
            self._move_focus(key, self._focus)

    def _move_focus(self, key: str, focus: str) -> None:
        viewport = self._viewport
        viewport.lay_out(self.run.nodes, viewport.width, now=True)  # The focus may be on a step not yet drawn.
        places = viewport.layout.places
        if key in _DIRECTIONS:
            self._focus_on(viewport.layout.toward(focus, *_DIRECTIONS[key]))
        elif key in ("tab", "shift+tab"):
            steps = list(places)
            offset = 1 if key == "tab" else -1
            self._focus_on(steps[(steps.index(focus) + offset) % len(steps)])
        elif key == "home":
            self._focus_on(next(iter(places)))
        elif key == "end":
            self._focus_on(next(reversed(places)))
        elif key in ("pageup", "pagedown"):
            self._focus_on(viewport.page_from(focus, 1 if key == "pagedown" else -1))

    def scroll(self, across: int, down: int, y: int) -> None:
        self._focus_is_automatic = False
        self._viewport.pan(across, down)

    def click(self, x: int, y: int) -> None:
        if _HEADER_ROWS <= y < self.foot_top and x < self._viewport.width:
            step = self._viewport.step_at(x, y - _HEADER_ROWS)
            if step:
                self.open(step)

    # Drawing.

    def draw(self, width: int, height: int) -> list[Line]:
        is_large = width >= _COLUMNS_FOR_PREVIEW and height >= _ROWS_FOR_PREVIEW
        self._has_preview = self._wants_preview and is_large and not self.dialog
        return super().draw(width, height)

    def body(self, width: int, height: int) -> list[Line]:
        self._preview.show(self._focus if self._has_preview else None)
        room = max(1, height - _HEADER_ROWS)
        graph_width = width // 2 if self._has_preview else width
        rows = self._draw_graph(graph_width, room)
        if self._has_preview:
            preview = self._preview.draw(width - graph_width - cells(DIVIDER[1]) - 1, room)
            rows = beside(rows, graph_width, preview, room)
        arrows = self._viewport.arrows_to_more()
        return [self._title(width), rule([("muted", f"more {arrows}")] if arrows else [], width), *rows]

    def _draw_graph(self, width: int, height: int) -> list[Line]:
        viewport = self._viewport
        delay = viewport.lay_out(self.run.nodes, width)
        if delay:
            self.display.refresh_in(delay)
        if self._focus_is_automatic:
            viewport.must_show_focus = True
        viewport.position(self._focus, height)
        spinner = self.display.spinner() if self.run.working else MARKS["running"]
        if not self.run.nodes:
            return [[], [("muted", "  No step has started.")]]
        drawing = Drawing(self.run, viewport.layout, self._focus, spinner)
        return drawing.rows(viewport.left, viewport.top, width, viewport.height)

    def _title(self, width: int) -> Line:
        run = self.run
        view = run.view
        left = [
            ("", " "),
            status_mark(run.status),
            ("bold", view.label or view.title or view.name),
            (STATUS_STYLES[run.status], f"  {run.status}"),
        ]
        facts = [run.elapsed]
        if width >= 80:
            run_id = view.run_id if width >= 120 else view.run_id[:8]
            facts = [view.progress, run.elapsed, cost_text(view.usage), run_id]
        return spread(left, [*joined(("muted", fact) for fact in facts), ("", " ")], width)

    def foot(self, width: int, height: int) -> list[Line]:
        rows = self._caption(width - 2)
        if self.run.view.logs and not self._has_preview and height >= _ROWS_FOR_PREVIEW:
            rows.append([("faint", "Log: "), ("muted", one_line(self.run.view.logs[-1], 400))])
        return [rule([], width), *([("", " "), *shorten(row, width - 2)] for row in rows)]

    def _caption(self, width: int) -> list[Line]:
        """Return what matters most now: a failure of the view, a question, an error, or the step in focus."""
        if self._failure:
            return paragraph(self._failure, width, "error")[:3]
        question = self._nearest_question()
        if question:
            return [[("question bold", "? "), ("question", one_line(question.message, 400))]]
        node = self.run.nodes.get(self._focus or "")
        error = node.error if node and node.error else self.run.view.error
        if error:
            return paragraph(error.message[:2000], width, "error")[: 1 if self._has_preview else 3]
        if node is None:
            return [[]]
        name = self.run.name_of(node)
        words = self.run.latest_words_of(node)
        if words and not self._has_preview:
            facts = [words[-max(10, width - len(name) - 3) :]]
        else:
            spent = [cost_text(node.usage), cached_text(node.usage)]
            facts = [self.run.model_of(node), *spent, self._describe_parents(node)]
        return [joined([("bold", name), *(("muted", fact) for fact in facts)])]

    def _describe_parents(self, node: NodeView) -> str:
        nodes = self.run.nodes
        titles = [nodes[parent].title for parent in node.parent_ids[: _PARENTS_NAMED + 1] if parent in nodes]
        if not titles:
            return ""
        if len(titles) > _PARENTS_NAMED:
            return f"after {len(node.parent_ids)} steps"
        return f"after {', '.join(titles)}"

    def _main_chat_summary(self) -> list[Line]:
        return self._main_chat.summary() if self._main_chat else []

    def status(self, width: int) -> list[Line]:
        keys = [("ctrl+x", "main chat" if self._main_chat else "leave")]
        if not self.dialog:
            keys += self._key_hints()
        return [*self._main_chat_summary(), [("", " "), *hints(keys, width - 1)]]

    def _key_hints(self) -> list[tuple[str, str]]:
        view = self.run.view
        node = self.run.nodes.get(self._focus or "")
        focus_is_asking = self.run.question_at(self._focus) is not None
        if node and node.kind == "stage":
            keys = [("enter", "attach")]
        elif focus_is_asking:
            keys = [("enter", "answer")]
        else:
            keys = [("enter", "inspect")]
        if view.awaiting_input and not focus_is_asking:
            keys.append(("a", "answer"))
        if view.is_plan:
            keys.append(("v", "revisions"))
        if self._can_resume():
            keys.append(("r", "resume"))
        if view.owner_pid and not self.run.is_held:
            keys.append(("p", "pause"))
        keys.append(("?", "help"))
        if view.has_changes:
            keys.append(("d", "diff"))
        if view.ended_at:
            keys.append(("o", "result"))
        keys.append(("q", "quit") if view.owner_pid else ("f", "fork"))
        return [*keys, ("/", "search"), ("←↑↓→", "move")]

    def _can_resume(self) -> bool:
        view = self.run.view
        if view.owner_pid and view.status != "paused":
            return self.run.stage_counts["paused"] > 0
        return view.resumable
