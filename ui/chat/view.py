"""A chat: a transcript, an editor and a footer. The main chat and a stage's chat are the two kinds."""

import abc
import contextlib
import functools
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from atomic.actors.requests import TaskView
from atomic.control.views import PendingInput
from atomic.system.folders import chat_output_folder
from atomic.ui.chat.cards import DrawOptions, as_typed
from atomic.ui.chat.composer import Composer
from atomic.ui.chat.transcript import TranscriptPane
from atomic.ui.connection import RuntimeHandle
from atomic.ui.runs import clock_text, cost_text
from atomic.ui.terminal.lines import Line, hang, hints, joined, length, rule, shorten, spread
from atomic.ui.widgets.completion import Completion
from atomic.ui.widgets.questions import dialog_for
from atomic.ui.widgets.view import Display, View
from atomic.values.errors import InvalidInput
from atomic.values.messages import Image
from atomic.values.records import Json
from atomic.values.terminal import one_line
from atomic.workspace.repository import Repository

if TYPE_CHECKING:
    from atomic.agent.collector import AgentStatus
    from atomic.sessions.events import SessionEvent
    from atomic.sessions.session import Session
    from atomic.ui.chat.conversation import ShownConversation

_TYPING_PAUSE = 0.7
"""The seconds without a key after which the user counts as not typing."""
_QUEUED_SHOWN = 4
_ACTIVITY_WORDS = {"thinking": "Thinking", "preparing_call": "Preparing a tool call", "compacting": "Compacting"}


class ChatScreen(View):
    """A view of a conversation, in which the user can write. It may show a session, or else a stage's stream."""

    placeholder = ""
    """What the empty editor says."""

    def __init__(self, display: Display, connection: RuntimeHandle, cwd: Path) -> None:
        super().__init__(display)
        self.connection = connection
        self.cwd = cwd
        self.transcript = TranscriptPane()
        self.conversation: ShownConversation | None = None
        """What feeds the transcript, once the chat has an agent."""
        self.composer = Composer(self.keys, lambda: self.cwd)
        self.editor = self.composer
        self.completion = Completion(self.composer, self.completions, lambda: self.cwd, display.spawn)
        self.session: Session | None = None
        self.facts: list[str] = []
        """What the footer says: the model, the context used and the cost."""
        self._expanded = False
        self._shows_thinking = False
        self._typed_at = 0.0
        self._busy_since: float | None = None
        self._command_scope: trio.CancelScope | None = None
        """Covers the user's own shell command, while one runs."""
        self._sending = trio.StrictFIFOLock()
        """Keeps messages in the order in which the user sent them."""

    # What differs from chat to chat.

    @abc.abstractmethod
    def completions(self, words: Sequence[str]) -> Mapping[str, str]:
        """Return what may follow the words of a command that are typed so far, each with its description."""

    @abc.abstractmethod
    async def send(self, text: str, images: Sequence[Image], *, follow_up: bool) -> None:
        """Act on what the user submitted. A follow-up waits for the end of the agent's prompt."""

    def remember(self, text: str) -> None:
        """Keep what the user submitted for later starts, if this kind of chat does."""

    def label(self) -> Line:
        """Return the title of the rule above the editor."""
        return []

    def below_footer(self, width: int, height: int, spare: int) -> list[Line]:
        """Return the rows under the footer. `spare` is what the editor has left of the screen's `height`."""
        return []

    def activity(self) -> str | None:
        """Return what the agent is doing in a few words, or `None` if it is idle."""
        return _describe(self.conversation.status) if self.conversation else None

    async def interrupt(self) -> None:
        """Stop a busy agent, and take its queued messages back into the editor."""
        if self.session and self.session.busy:
            self.dequeue()
            await self.session.abort()

    def dequeue(self) -> None:
        """Take the user's queued messages back into the editor."""
        if self.session:
            self._restore([message.text for message in self.session.withdraw()])

    def _restore(self, texts: Sequence[str]) -> None:
        if texts:
            drafts = [*(self.composer.refolded(as_typed(text)) for text in texts), self.composer.text]
            self.composer.set("\n\n".join(draft for draft in drafts if draft))

    async def list_tasks(self, only: str | None = None) -> list[TaskView]:
        """Return the agent's background tasks, or the one with the id `only`, which then has its output."""
        return self.session.list_tasks(only) if self.session else []

    async def act_on_task(self, task_id: str, line: str | None) -> None:
        """Send a background task a line, or with `None`, cancel it."""
        if self.session:
            await self.session.act_on_task(task_id, line)

    # Showing a session.

    @contextlib.contextmanager
    def showing(self, session: "Session") -> Iterator[None]:
        """Show a session's transcript and follow its events, while the block lasts."""
        # The first frame is drawn before these load.
        from atomic.agent.events import AgentEnd, CompactionEnd, MessageAdded, QueueUpdate
        from atomic.sessions.events import WorkflowNotice
        from atomic.ui.chat.conversation import ShownConversation

        conversation = self.conversation or ShownConversation(self.transcript)

        def on_event(event: "SessionEvent") -> None:
            if isinstance(event, WorkflowNotice):
                self.transcript.add_notice(event.notice)
            elif isinstance(event, QueueUpdate):
                conversation.apply(QueueUpdate(_own_queued(session, "next_turn"), _own_queued(session, "after")))
            else:
                conversation.apply(event)
            if isinstance(event, MessageAdded | AgentEnd | CompactionEnd):
                self.update_facts()
            self.display.refresh()

        self.conversation = conversation
        self.session = session
        self.reload_transcript()
        unsubscribe = session.subscribe(on_event)
        try:
            yield
        finally:
            unsubscribe()
            self.session = None

    def reload_transcript(self) -> None:
        """Show the session's transcript from its start."""
        assert self.session
        assert self.conversation
        self.conversation.load(self.session.transcript())
        self.update_facts()

    def update_facts(self) -> None:
        """Read the session's model, context and cost again for the footer."""
        session = self.session
        if session:
            model = session.model or "no model"
            if session.thinking_level not in (None, "off"):
                model += f":{session.thinking_level}"
            context = session.context
            used = f"{context.tokens / context.window:.0%} context" if context.window else ""
            self.facts = [model, used, cost_text(session.usage)]
        self.display.refresh()

    async def until_not_typing(self) -> None:
        """Wait for a pause in the typing, so that words meant for the editor do not answer a new question."""
        while time.monotonic() < self._typed_at + _TYPING_PAUSE:
            await trio.sleep(max(0, self._typed_at + _TYPING_PAUSE - time.monotonic()))

    async def ask_question(self, question: PendingInput) -> Json:
        """Put a session's question to the user, and return the answer."""
        await self.until_not_typing()
        reply = await self.ask(dialog_for(self.keys, question))
        if reply is None and question.kind == "questionnaire":
            return {"cancelled": True}
        return reply

    # Input.

    def tell(self, text: str, role: str = "note") -> None:
        self.transcript.add(role, text)
        self.display.refresh()

    def show_printed(self, text: str) -> None:
        self.transcript.add_printed(text)

    def press(self, key: str) -> None:
        bound_to = functools.partial(self.keys.matches, key)
        composer = self.composer
        if self.completion.key(key):
            return
        if bound_to("tui.input.submit") and composer.text[: composer.cursor].endswith("\\"):
            composer.replace(composer.cursor - 1, composer.cursor, "\n")
        elif bound_to("tui.input.submit") or bound_to("app.message.followUp"):
            if composer.text.strip():
                self.remember(composer.unfolded(composer.text).strip())
            self.submit(composer.take(), follow_up=bound_to("app.message.followUp"))
        elif bound_to("tui.input.tab"):
            self.completion.tab()
        elif self._command_scope and (bound_to("app.interrupt") or bound_to("app.clear")):
            self._command_scope.cancel()
        elif bound_to("app.interrupt"):
            self.display.spawn(self.interrupt)
        elif bound_to("app.message.dequeue"):
            self.dequeue()
        elif bound_to("app.tools.expand"):
            self._expanded = not self._expanded
        elif bound_to("app.thinking.toggle"):
            self._shows_thinking = not self._shows_thinking
        elif bound_to("app.transcript.pageDown"):
            self.transcript.page(1)
        elif bound_to("app.transcript.pageUp"):
            self.transcript.page(-1)
        elif bound_to("app.clear"):
            composer.set("")
            self.completion.close()
        elif composer.key(key):
            self._typed_at = time.monotonic()
            if self.keys.editing(key) not in ("cursorUp", "cursorDown"):
                self.completion.update()

    def submit(self, text: str, *, follow_up: bool = False) -> None:
        """Send a draft in the background. If that fails, the draft goes back into an empty editor."""
        message = self.composer.unfolded(text).strip()

        async def send() -> None:
            try:
                if _is_shell_command(text):  # A folded paste, which the user has not seen, cannot begin one.
                    await self._run_shell_command(message)
                else:
                    await self.send(message, self.composer.images_in(text), follow_up=follow_up)
            except Exception:
                self.composer.set(self.composer.text or text)
                raise

        self.completion.close()
        self.transcript.scroll_to_end()
        self._typed_at = 0.0
        if text.strip():
            self.display.spawn(send)

    @property
    def is_running_command(self) -> bool:
        """Whether the user's own shell command is running."""
        return self._command_scope is not None

    async def _run_shell_command(self, text: str) -> None:
        """Run `!COMMAND`, of which a session's agent is then told, or `!!COMMAND`, of which it is not."""
        from atomic.ui.chat.shell import run_for_user  # The agent's modules load after the first frame.

        command = text.removeprefix("!").removeprefix("!").strip()
        if not command:
            raise InvalidInput("Put a command after the !, as in: !git status")
        if self._command_scope:
            raise InvalidInput(f"A command is still running. {self.keys.label('app.interrupt')} stops it.")
        scope = self._command_scope = trio.CancelScope()
        try:
            session = await self.listening_session()
            self.transcript.add("user", text)
            account = await run_for_user(
                command,
                self.cwd,
                log_folder=chat_output_folder(session.id if session else "commands"),
                transcript=self.transcript,
                refresh=self.display.refresh,
                scope=scope,
            )
        finally:
            self._command_scope = None
        if session and not text.startswith("!!"):
            session.mention(account, sender="shell")

    async def listening_session(self) -> "Session | None":
        """Return the session that is told of the user's shell commands, if there is one."""
        return self.session

    async def _send_to_session(self, text: str, images: Sequence[Image], *, follow_up: bool) -> None:
        assert self.session
        async with self._sending:
            await self.session.submit(text, images=images, when_busy="follow_up" if follow_up else "steer")

    def scroll(self, across: int, down: int, y: int) -> None:
        self.transcript.scroll(3 * down)

    # Drawing.

    def body(self, width: int, height: int) -> list[Line]:
        options = DrawOptions(
            width - 2,
            expanded=self._expanded,
            thinking=self._shows_thinking,
            expand_key=self.keys.label("app.tools.expand"),
        )
        lines = self.transcript.draw(options, height)
        if self.transcript.stale:
            self.display.refresh_in(0.02)
        if lines and not self.transcript.at_end:
            lines[-1] = hints([("↓ " + self.keys.label("app.transcript.pageDown"), "for later lines")], width)
        return [[("", " "), *line] for line in lines]

    def foot(self, width: int, height: int) -> list[Line]:
        draft = self.composer.draw(width - 4, max(1, height // 3), self.placeholder)
        line_count = self.composer.text.count("\n") + 1
        size: Line = [("muted", f"{line_count:,} lines")] if line_count > len(draft) else []
        rows = [
            *self._activity_rows(width),
            *self._queue_rows(width),
            rule(self._shell_label() or self.label(), width),
            *hang(("accent bold", " ❯ "), draft),
            rule(size, width),
        ]
        if self.completion.rows:
            return rows + hang(("", " "), self.completion.draw(width - 1, height - len(rows) - 2))
        rows += self._footer(width)
        return rows + self.below_footer(width, height, spare=height - len(rows) - 2)

    def _shell_label(self) -> Line:
        if _is_shell_command(self.composer.text):
            return [("warning", "shell command, outside the sandbox")]
        return []

    def _activity_rows(self, width: int) -> list[Line]:
        activity = "Running your command" if self._command_scope else self.activity()
        if not activity:
            self._busy_since = None
            return []
        if self._busy_since is None:
            self._busy_since = time.monotonic()
        clock = clock_text(time.monotonic() - self._busy_since, ticking=True)
        left = [(self.display.pulse(), " ∀ "), ("accent", activity), ("muted", f"  {clock}")]
        right = hints(
            [(self.keys.label("app.interrupt"), "to stop" if self.session or self._command_scope else "to pause")], 20
        )
        return [spread(left, [*right, ("", " ")], width)]

    def _queue_rows(self, width: int) -> list[Line]:
        if self.conversation is None:
            return []
        status = self.conversation.status
        queued = [("Steering", text) for text in status.steering]
        queued += [("Follow-up", text) for text in status.follow_up]
        if not queued:
            return []
        rows: list[Line] = []
        for kind, text in queued[:_QUEUED_SHOWN]:
            rows.append([("muted", f" ✉ {kind}: "), ("", one_line(as_typed(text), 300))])
        if len(queued) > _QUEUED_SHOWN:
            rows.append([("muted", f"   … {len(queued) - _QUEUED_SHOWN} more")])
        rows.append([("", "   "), *hints([(self.keys.label("app.message.dequeue"), "to edit")], width)])
        return rows

    def _footer(self, width: int) -> list[Line]:
        facts = joined(("muted", fact) for fact in self.facts)
        room = width - length(facts) - 3
        branch = _branch_suffix(self.cwd, int(time.monotonic()))
        place = _with_tilde(self.cwd) + branch
        if len(place) > room:
            place = self.cwd.name + branch
        if len(place) <= room:
            rows = [spread([("muted", place)], facts, width - 2)]
        else:
            rows = [[("muted", place)], facts]
        if self.conversation and self.conversation.status.status_lines:
            rows.append(joined(("muted", text) for text in self.conversation.status.status_lines.values()))
        return [[("", " "), *shorten(row, width - 2)] for row in rows]


def _is_shell_command(draft: str) -> bool:
    """Tell whether a draft starts with `!`, and not with a picture in Markdown."""
    return draft.startswith("!") and not draft.startswith("![")


def _describe(status: "AgentStatus") -> str | None:
    if status.activity == "idle":
        return None
    if status.activity == "running_tool" and status.tool:
        return f"Running {status.tool.tool_name}"
    if status.activity == "retrying" and status.retry:
        return f"Retrying {status.retry.model} in {status.retry.delay:.0f}s: {status.retry.reason}"
    return _ACTIVITY_WORDS.get(status.activity, "Working")


def _own_queued(session: "Session", when: str) -> tuple[str, ...]:
    """Return the user's own messages that wait for this moment. A chat does not show those that others have queued."""
    return tuple(message.text for message in session.queued if message.when == when and not message.sender)


@functools.lru_cache(8)
def _with_tilde(folder: Path) -> str:
    if folder.is_relative_to(Path.home()):
        return f"~/{folder.relative_to(Path.home())}".removesuffix("/.")
    return str(folder)


@functools.lru_cache(8)
def _branch_suffix(folder: Path, _second: int) -> str:
    """Return the folder's branch or commit in brackets. `_second` makes the cached answer expire."""
    with contextlib.suppress(OSError):
        repository = Repository.around(folder)
        if repository:
            head = (repository.own / "HEAD").read_text(errors="replace").strip()
            name = head.removeprefix("ref: refs/heads/") if head.startswith("ref:") else head[:7]
            return f" ({name})"
    return ""
