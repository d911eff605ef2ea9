"""The main chat, which shows one session after another, and the BACKGROUND panel."""

import functools
import os
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import attrs
import trio

from atomic.control.runtime import Runtime
from atomic.control.views import RunView
from atomic.ui.changes import Changes
from atomic.ui.chat import memory
from atomic.ui.chat.cards import TranscriptBlock, as_typed
from atomic.ui.chat.panel import Panel
from atomic.ui.chat.view import ChatScreen
from atomic.ui.connection import RuntimeHandle
from atomic.ui.leaving import Leaving
from atomic.ui.options import Options
from atomic.ui.preferences import Preferences
from atomic.ui.runs import TrackedRun
from atomic.ui.terminal.lines import Line
from atomic.ui.widgets.view import Display
from atomic.values.errors import AtomicError, InvalidInput
from atomic.values.messages import Image
from atomic.values.spelling import did_you_mean

if TYPE_CHECKING:
    from atomic.sessions.session import Session

_WELCOME = (
    "Ask for anything, or type / for commands, @ for files, ! for your shell.\n"
    "/workflow runs a workflow, and /help lists the keys."
)
_SECOND_PRESS_SECONDS = 2
_JUST_LAUNCHED_SECONDS = 10
"""For this long, the key for the graph opens a new run even if that has already ended."""


@attrs.frozen
class SlashCommand:
    """A slash command of the main chat."""

    description: str
    run: Callable[["MainChat", str], Awaitable[None]]
    """Carries it out, given the text after its name."""
    completions: Callable[["MainChat", Sequence[str]], Mapping[str, str]] | None = None
    """Returns what may follow these of its arguments, with descriptions."""


class OpenRun(Protocol):
    """Shows a run's graph, and over it the chat of `stage`, or with `pick_stage` the list of its stages."""

    async def __call__(self, run_id: str, stage: str | None = None, *, pick_stage: bool = False) -> None: ...


class MainChat(ChatScreen):
    """The app's first view. Its commands are given the chat, and reach the rest of the app through it."""

    placeholder = "Message the agent, or type /"

    def __init__(
        self,
        display: Display,
        connection: RuntimeHandle,
        *,
        options: Options,
        preferences: Preferences,
        leaving: Leaving,
        commands: Mapping[str, SlashCommand],
        open_run: OpenRun,
    ) -> None:
        super().__init__(display, connection, Path.cwd())
        self.options = options
        self.preferences = preferences
        self.leaving = leaving
        self.commands = commands
        self.open_run = open_run
        self.runs: dict[str, TrackedRun] = {}
        """The runs in the panel, oldest first."""
        self.workflow_descriptions: dict[str, str] | None = None
        """The workflows for completion, by name, or `None` until they are looked for."""
        self._panel = Panel(self.keys)
        self._panel_rows = 0
        self._session_changes = Changes()
        self._switching_to: dict[str, str | None] | None = None
        """The options that name the session which the user has asked for, until the present one closes."""
        self._cleared_at = 0.0
        self.launching = trio.Lock()
        """Is held while a workflow is being launched, so that the key for the graph can wait for its run."""
        self._waiting_for_session = trio.Lock()
        """Keeps what the user enters in order while the session is still opening."""
        self._is_opening_graph = False
        self._latest_news: tuple[str, float] | None = None
        """The run of this process that last started or asked something, and when, until its graph is opened."""
        self._keeps_history = options.session.get("storage") != "memory"
        self.transcript.add("banner", _WELCOME)
        self.composer.history += memory.read_history(self.cwd)

    # Sessions.

    async def run_sessions(self) -> None:
        """Show the first session, and then each that the user switches to, until cancelled.

        If a session cannot be opened, the chat goes back to the one before. With none before, the error is raised.
        """
        from atomic.sessions.opening import open_session  # Sessions load after the first frame.

        self.display.spawn(self._observe_runs)
        given: dict[str, Any] = dict(self.options.session)
        common = {name: value for name, value in given.items() if name not in ("resume", "latest")}
        wanted = await self._with_agent(given)
        fallback = given if wanted != given else None
        early_messages = self.transcript.blocks  # This list gets what the app says until a session is shown.
        while True:
            try:
                async with open_session(self.connection.runtime, human_input=self.ask_question, **wanted) as session:
                    common["storage"] = session.library
                    fallback = await self._with_agent(common | {"resume": session.id})
                    named = await self._show_until_switch(session, early_messages[1:])
                    wanted = await self._with_agent(common | named)
                    early_messages = []
            except AtomicError as error:
                if fallback is None:
                    raise
                self.display.flash(str(error), "error")
                wanted = fallback
                fallback = None

    async def _with_agent(self, options: dict[str, Any]) -> dict[str, Any]:
        """Add to a session's options the model that the user last chose, or with no model, their external agent."""
        runtime = self.connection.runtime
        if "model" in options:
            return options
        providers = {model["provider"] for model in await runtime.list_models()}
        agent = runtime.settings.get("defaultAgent", str, None)
        if not providers and agent:
            return options | {"agent": agent}
        model = memory.remembered_model(runtime.settings)
        keeps_its_model = options.get("resume") or options.get("latest")
        if model and model.partition("/")[0] in providers and not keeps_its_model:
            return options | {"model": model}
        return options

    async def _show_until_switch(
        self, session: "Session", early_messages: list[TranscriptBlock]
    ) -> dict[str, str | None]:
        """Show a session until the user asks for another, and return the options that name that one."""
        with self.showing(session):
            self.transcript.blocks += early_messages
            said = [
                as_typed(block.text) for block in self.transcript.blocks if block.role == "user" and not block.title
            ]
            self.composer.history[:] = reversed(dict.fromkeys(reversed([*self.composer.history, *said])))
            self.connection.chat_runtime = session.workflows
            self._session_changes.announce()
            try:
                await self._session_changes.until(lambda: self._switching_to)
                return self._switching_to or {}
            finally:
                self._switching_to = None
                self.connection.chat_runtime = None

    def reload_transcript(self) -> None:
        super().reload_transcript()
        self.transcript.blocks.insert(0, TranscriptBlock("banner", _WELCOME))

    async def ready(self) -> "Session[Runtime]":
        """Return the session, and wait for it if it is still being opened."""
        await self._session_changes.until(lambda: self.session and not self._switching_to)
        assert self.session
        return self.session

    async def switch_session(self, session_id: str | None) -> bool:
        """Switch to a stored session, or with `None` to a new one. Return false if the user stays for the live runs."""
        if not await self.leaving.settle_runs("Switch session"):
            return False
        self.leaving.exit_messages.clear()
        self._switching_to = {"resume": session_id}
        self._session_changes.announce()
        await self.ready()
        self.runs = {run_id: run for run_id, run in self.runs.items() if _goes_on(run.view)}
        return True

    def summary(self) -> list[Line]:
        """Return what a view that covers this chat should say about it."""
        if self.dialog:
            return [[("question", " ? The main chat needs an answer.")]]
        if self.session and not self.session.is_external and self.session.subagents.running:
            names = ", ".join(task.agent for task in self.session.subagents.running)
            return [[("muted", f" Subagents at work: {names}")]]
        return []

    # Runs.

    async def _observe_runs(self) -> None:
        """Keep the panel's runs up to date: all of the project's, whichever process has them."""
        runtime = self.connection.runtime
        async with runtime.observe() as frames:
            async for frame in frames:
                if frame.kind == "snapshot":  # It has only the runs that have a process, and waiting needs none.
                    for view in reversed(await runtime.list_runs("waiting")):
                        if not view.owner_pid:
                            self._track(view)
                for view in frame.runs:
                    self._track(view)
                    self.display.attention.note_run(
                        view, is_news=frame.kind == "changed" and _was_launched_by_hand(view)
                    )
                self.display.refresh()

    def _track(self, view: RunView) -> None:
        tracked = self.runs.get(view.run_id)
        if _is_here(view) and (tracked is None or len(view.awaiting_input) > len(tracked.view.awaiting_input)):
            self.note_news(view.run_id)
        if tracked is None:
            if _belongs_in_panel(view):
                self.runs[view.run_id] = TrackedRun(view)
        elif _belongs_in_panel(view) or view.status in ("pending", "crashed"):
            tracked.update(view)
        else:
            del self.runs[view.run_id]
            if view.session and not _is_here(tracked.view):  # A chat launched it, and has since let it go.
                self.tell(f"{view.name} {view.status} · /workflow connect {view.run_id[:8]}")

    def note_news(self, run_id: str) -> None:
        """Make this run the one that the key for the graph opens next."""
        self._latest_news = (run_id, time.monotonic())

    def _ask_for_graph(self) -> None:
        """Begin to open the graph of the latest run. Pressing the key again meanwhile opens no second one over it."""
        if not self._is_opening_graph:
            self._is_opening_graph = True
            self.display.spawn(self._open_graph)

    async def _open_graph(self) -> None:
        try:
            await self.commands["workflow"].run(self, f"connect {await self._run_for_graph() or ''}")
        finally:
            self._is_opening_graph = False

    async def _run_for_graph(self) -> str | None:
        async with self._waiting_for_session:
            await self.ready()
        async with self.launching:
            run_id = self.active_run()
            if self._latest_news:
                newest, when = self._latest_news
                self._latest_news = None
                if newest in self.runs or time.monotonic() - when < _JUST_LAUNCHED_SECONDS:
                    run_id = newest
        return run_id

    def active_run(self) -> str | None:
        """Return the id of the latest run that asks something, or else that is live. This process's come first."""
        views = [run.view for run in self.runs.values()]
        views.sort(key=lambda view: (_is_here(view), bool(view.owner_pid), bool(view.awaiting_input)))
        return views[-1].run_id if views else None

    # Input.

    def completions(self, words: Sequence[str]) -> Mapping[str, str]:
        if words:
            command = self.commands.get(words[0].removeprefix("/"))
            if command and command.completions:
                return command.completions(self, words[1:])
            return {}
        offered = {f"/{name}": command.description for name, command in self.commands.items()}
        if self.session:
            for name, description in self.session.commands.items():
                offered.setdefault(f"/{name}", description)
        return offered

    def remember(self, text: str) -> None:
        if self._keeps_history:
            memory.add_to_history(self.cwd, text)

    async def listening_session(self) -> "Session[Runtime]":
        return await self.ready()

    async def send(self, text: str, images: Sequence[Image], *, follow_up: bool) -> None:
        async with self._waiting_for_session:
            session = await self.ready()
        if text.startswith("/") and text[1:].strip():
            name, *rest = text[1:].split(None, 1)
            if name in self.commands:
                await self.commands[name].run(self, "".join(rest))
                return
            looks_like_command = name.replace("-", "").isalnum()  # A path, such as /etc/hosts, does not.
            if looks_like_command and name not in session.commands:
                suggestion = did_you_mean(name, [*self.commands, *session.commands])
                raise InvalidInput(f"There is no command /{name}.{suggestion}")
        await self._send_to_session(text, images, follow_up=follow_up)

    def press(self, key: str) -> None:
        bound_to = functools.partial(self.keys.matches, key)
        is_empty = not self.composer.text and not self.is_running_command
        if bound_to("app.workflows.scrollDown"):
            self._panel.top += 1
        elif bound_to("app.workflows.scrollUp"):
            self._panel.top -= 1
        elif bound_to("app.workflows.open"):
            self._ask_for_graph()
        elif bound_to("app.model.select"):
            self.submit("/model")
        elif is_empty and bound_to("app.clear") and self.session and self.session.busy:
            self.display.spawn(self.interrupt)
        elif is_empty and bound_to("app.exit"):
            self.display.spawn(self.leaving.leave)
        elif is_empty and bound_to("app.clear"):
            self._leave_on_second_press(key)
        else:
            super().press(key)

    def _leave_on_second_press(self, key: str) -> None:
        if time.monotonic() - self._cleared_at < _SECOND_PRESS_SECONDS:
            self.display.spawn(self.leaving.leave)
        else:
            self._cleared_at = time.monotonic()
            self.display.flash(f"Press {key} again to leave.")

    def scroll(self, across: int, down: int, y: int) -> None:
        if not self.dialog and y >= self.height - self._panel_rows:
            self._panel.top += down
        else:
            super().scroll(across, down, y)

    def below_footer(self, width: int, height: int, spare: int) -> list[Line]:
        runs = list(reversed(self.runs.values()))
        if any(run.working for run in runs):
            self.display.refresh_in(1)
        rows = self._panel.draw(runs, width, height, spare)
        self._panel_rows = len(rows)
        return rows


def _belongs_in_panel(run: RunView) -> bool:
    """Tell whether a run goes on, or has stopped and waits to be resumed."""
    return _goes_on(run) or (run.status in ("paused", "blocked") and run.resumable)


def _was_launched_by_hand(run: RunView) -> bool:
    """Tell whether a run is this process's or a chat's. The project's others, such as a batch's rows, ring no bell."""
    return _is_here(run) or run.session is not None


def _goes_on(run: RunView) -> bool:
    return bool(run.owner_pid) or run.status == "waiting"


def _is_here(run: RunView) -> bool:
    return run.owner_pid == os.getpid() and not run.owner_host
