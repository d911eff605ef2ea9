"""A chat: a transcript, an editor and a footer. The main chat and a stage's are both this."""

import abc
import contextlib
import functools
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from atomic.actors import background
from atomic.actors.requests import TaskView
from atomic.control.lifecycle import Notice
from atomic.control.views import PendingInput
from atomic.ui.chat.cards import Look, as_typed
from atomic.ui.chat.notices import add_notice
from atomic.ui.chat.transcript import Transcript
from atomic.ui.runs import cost, span
from atomic.ui.terminal.lines import Line, hang, hints, joined, length, rule, shorten, spread
from atomic.ui.widgets.completion import Completion
from atomic.ui.widgets.editor import Editor
from atomic.ui.widgets.questions import dialog_for
from atomic.ui.widgets.view import View
from atomic.values.records import Json, from_json, to_json
from atomic.values.terminal import one_line
from atomic.workspace.repository import Repository

if TYPE_CHECKING:
    from atomic.sessions.events import SessionEvent
    from atomic.sessions.session import Session
    from atomic.ui.app import App

_TYPING_PAUSE = 0.7


@functools.lru_cache(8)
def _place(cwd: Path, _second: int) -> tuple[str, str]:
    """The folder and its branch."""
    folder = f"~/{cwd.relative_to(Path.home())}".removesuffix("/.") if cwd.is_relative_to(Path.home()) else str(cwd)
    with contextlib.suppress(OSError):
        if repository := Repository.around(cwd):
            head = (repository.own / "HEAD").read_text(errors="replace").strip()
            return folder, f" ({head.removeprefix('ref: refs/heads/') if head.startswith('ref:') else head[:7]})"
    return folder, ""


class Chat(View):
    placeholder = ""

    def __init__(self, app: "App", cwd: Path) -> None:
        super().__init__(app)
        self.cwd, self.transcript = cwd, Transcript()
        self.editor = self.composer = Editor(self.keys)
        self.completion = Completion(self.composer, self.offer, lambda: self.cwd)
        self.session: Session | None = None
        self.facts: list[str] = []
        """The model, the context used and the cost."""
        self._expanded = self._thinking = False
        self._typed_at = 0.0
        self._busy_since: float | None = None
        self._sending = trio.StrictFIFOLock()

    # What differs from chat to chat.

    @abc.abstractmethod
    def offer(self, words: Sequence[str]) -> Mapping[str, str]:
        """Completions for the words typed so far, each with its description."""

    @abc.abstractmethod
    async def send(self, text: str, follow_up: bool) -> None:
        """Hands over what the user submitted."""

    def label(self) -> Line:
        """For the rule above the editor."""
        return []

    def below(self, width: int, height: int, spare: int) -> list[Line]:
        return []

    def activity(self) -> str | None:
        return self.transcript.activity

    async def interrupt(self) -> None:
        if self.session and self.session.busy:
            self.dequeue()
            await self.session.abort()

    def dequeue(self) -> None:
        if self.session:
            self.restore([message.text for message in self.session.withdraw()])

    def restore(self, texts: Sequence[str]) -> None:
        if texts:
            self.composer.set("\n\n".join(filter(None, [*map(as_typed, texts), self.composer.text])))

    async def tasks(self, only: str | None = None) -> list[TaskView]:
        return background.list_tasks(self.session, only)

    async def act_on_task(self, task_id: str, line: str | None) -> None:
        await background.act_on_task(self.session, task_id, line)

    # A session.

    @contextlib.contextmanager
    def showing(self, session: "Session") -> Iterator[None]:
        self.session = session
        self.reread()
        unsubscribe = session.subscribe(self._heard)
        try:
            yield
        finally:
            unsubscribe()
            self.session = None

    def reread(self) -> None:
        assert self.session
        self.transcript.load(to_json(self.session.transcript()))
        self.read_facts()

    def read_facts(self) -> None:
        if session := self.session:
            use, effort = session.context, session.thinking_level
            model = f"{session.model or 'no model'}{f':{effort}' if effort and effort != 'off' else ''}"
            self.facts = [model, f"{use.tokens / use.window:.0%} context" if use.window else "", cost(session.usage)]
        self.app.refresh()

    def _heard(self, event: "SessionEvent") -> None:
        data = to_json(event)
        if event.tag == "workflow_notice":
            add_notice(self.transcript, from_json(data["notice"], Notice))
        elif event.tag == "queue_update" and self.session:  # Of the queue, only the user's own messages are shown.
            own = [message for message in self.session.queued if not message.sender]
            data["steering"], data["followUp"] = ([m.text for m in own if m.when == w] for w in ("next_turn", "after"))
        self.transcript.apply(data)
        if event.tag in ("message_end", "agent_end", "compaction_end"):
            self.read_facts()
        self.app.refresh()

    async def until_not_typing(self) -> None:
        """So that words meant for the editor do not answer a question that has just come."""
        while (left := self._typed_at + _TYPING_PAUSE - time.monotonic()) > 0:
            await trio.sleep(left)

    async def put(self, question: PendingInput) -> Json:
        await self.until_not_typing()
        reply = await self.ask(dialog_for(self.keys, question))
        return {"cancelled": True} if reply is None and question.kind == "questionnaire" else reply

    # Keys.

    def tell(self, text: str, role: str = "note") -> None:
        self.transcript.add(role, text)
        self.app.refresh()

    def press(self, key: str) -> None:
        bound, composer = functools.partial(self.keys.matches, key), self.composer
        if self.completion.key(key):
            return
        if bound("tui.input.submit") and composer.text[: composer.at].endswith("\\"):
            composer.replace(composer.at - 1, composer.at, "\n")
        elif bound("tui.input.submit") or bound("app.message.followUp"):
            self.submit(composer.take(), bound("app.message.followUp"))
        elif bound("tui.input.tab"):
            self.completion.tab()
        elif bound("app.interrupt"):
            self.app.spawn(self.interrupt)
        elif bound("app.message.dequeue"):
            self.dequeue()
        elif bound("app.tools.expand"):
            self._expanded = not self._expanded
        elif bound("app.thinking.toggle"):
            self._thinking = not self._thinking
        elif bound("app.transcript.pageUp") or bound("app.transcript.pageDown"):
            self.transcript.page(1 if bound("app.transcript.pageDown") else -1)
        elif bound("app.clear"):
            composer.set("")
            self.completion.close()
        elif composer.key(key):
            self._typed_at = time.monotonic()
            if self.keys.editing(key) not in ("cursorUp", "cursorDown"):
                self.completion.update()

    def submit(self, text: str, follow_up: bool = False) -> None:
        async def send() -> None:
            try:
                await self.send(text.strip(), follow_up)
            except Exception:
                self.composer.set(self.composer.text or text)
                raise

        self.completion.close()
        self.transcript.follow()
        self._typed_at = 0.0
        if text.strip():
            self.app.spawn(send)

    async def say(self, text: str, follow_up: bool) -> None:
        assert self.session
        async with self._sending:
            await self.session.submit(text, when_busy="follow_up" if follow_up else "steer")

    def scroll(self, across: int, down: int, y: int) -> None:
        self.transcript.scroll(3 * down)

    # Drawing.

    def body(self, width: int, height: int) -> list[Line]:
        look = Look(width - 2, self._expanded, self._thinking, self.keys.label("app.tools.expand"))
        lines = self.transcript.draw(look, height)
        if self.transcript.stale:
            self.app.terminal.refresh_in(0.02)
        if lines and not self.transcript.following:
            lines[-1] = hints([("↓ " + self.keys.label("app.transcript.pageDown"), "for later lines")], width)
        return [[("", " "), *line] for line in lines]

    def _above(self, width: int) -> list[Line]:
        queued = [("Steering", text) for text in self.transcript.steering]
        queued += [("Follow-up", text) for text in self.transcript.follow_up]
        rows = [[("muted", f" ✉ {kind}: "), ("", one_line(as_typed(text), 300))] for kind, text in queued[:4]]
        if queued:
            rows.append([("", "   "), *hints([(self.keys.label("app.message.dequeue"), "to edit")], width)])
        if len(queued) > 4:
            rows.insert(4, [("muted", f"   … {len(queued) - 4} more")])
        if not (activity := self.activity()):
            self._busy_since = None
            return rows
        self._busy_since = self._busy_since or time.monotonic()
        clock = span(time.monotonic() - self._busy_since, True)
        stop = [*hints([(self.keys.label("app.interrupt"), "to stop" if self.session else "to pause")], 20), ("", " ")]
        return [spread([(self.app.pulse(), " ∀ "), ("accent", activity), ("muted", f"  {clock}")], stop, width), *rows]

    def _footer(self, width: int) -> list[Line]:
        facts = joined(("muted", fact) for fact in self.facts)
        folder, branch = _place(self.cwd, int(time.monotonic()))
        place = (folder if len(folder + branch) + length(facts) + 3 <= width else self.cwd.name) + branch
        if len(place) + length(facts) + 3 <= width:
            rows = [spread([("muted", place)], facts, width - 2)]
        else:
            rows = [[("muted", place)], facts]
        if lines := self.transcript.status_lines:
            rows.append(joined(("muted", text) for text in lines.values()))
        return [[("", " "), *shorten(row, width - 2)] for row in rows]

    def foot(self, width: int, height: int) -> list[Line]:
        draft = self.composer.draw(width - 4, max(1, height // 3), self.placeholder)
        count = self.composer.text.count("\n") + 1
        more: Line = [("muted", f"{count:,} lines")] if count > len(draft) else []
        rows = [*self._above(width), rule(self.label(), width), *hang(("accent bold", " ❯ "), draft), rule(more, width)]
        if self.completion.rows:
            return [*rows, *hang(("", " "), self.completion.draw(width - 1, height - len(rows) - 2))]
        footer = self._footer(width)
        return [*rows, *footer, *self.below(width, height, height - len(rows) - len(footer) - 2)]
