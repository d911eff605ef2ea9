"""The main chat, with the BACKGROUND panel, and one session after another."""

import functools
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from atomic.actors.core import Watched
from atomic.ui import leaving, onboarding
from atomic.ui.chat import commands, workflows
from atomic.ui.chat.cards import Block, as_typed
from atomic.ui.chat.panel import Panel
from atomic.ui.chat.view import Chat
from atomic.ui.runs import Tracked
from atomic.ui.terminal.lines import Line
from atomic.values.errors import AtomicError, InvalidInput
from atomic.values.spelling import did_you_mean

if TYPE_CHECKING:
    from atomic.sessions.session import Session
    from atomic.ui.app import App

_WELCOME = "Ask for anything, or type / for commands.\n/workflow runs a workflow, and /help lists the keys."


class MainChat(Chat):
    placeholder = "Message the agent, or type /"

    def __init__(self, app: "App") -> None:
        super().__init__(app, Path.cwd())
        self.runs: dict[str, Tracked] = {}
        self.workflow_names: dict[str, str] | None = None
        self._panel, self._panel_rows = Panel(self.keys), 0
        self._opened = Watched(None)
        self._next: Watched[dict[str, Any] | None] = Watched(None)
        self._cleared_at = 0.0
        self.transcript.add("banner", _WELCOME)

    async def live(self) -> None:
        from atomic.sessions.opening import open_session

        app, first = self.app, True
        app.spawn(self._observe)
        wanted, previous = dict(app.options.session), None
        kept = {name: value for name, value in wanted.items() if name not in ("resume", "latest")}
        while True:
            try:
                async with open_session(app.runtime, human_input=self.put, **wanted) as session:
                    early = self.transcript.blocks[1:] if first else []
                    with self.showing(session):
                        self.transcript.blocks += early
                        said = [as_typed(block.text) for block in self.transcript.blocks if block.role == "user"]
                        self.composer.history[:] = dict.fromkeys([*said, *self.composer.history])
                        self._opened.touch()
                        if first:
                            app.spawn(onboarding.begin, self)
                        first, previous = False, kept | {"resume": session.id, "storage": session.library}
                        wanted = kept | {"storage": session.library} | (await self._next.until(bool) or {})
                        self._next.set(None)
            except AtomicError as error:
                if previous is None:
                    raise
                app.flash(str(error), "error")
                wanted, previous = previous, None

    def reread(self) -> None:
        super().reread()
        self.transcript.blocks.insert(0, Block("banner", _WELCOME))

    async def ready(self) -> "Session":
        await self._opened.until(lambda _: self.session and not self._next.value)
        assert self.session
        return self.session

    async def switch(self, resume: str | None) -> bool:
        if settled := await leaving.settle_runs(self.app, "Switch session"):
            self.app.farewell.clear()
            self._next.set({"resume": resume})
            await self.ready()
            self.runs.clear()
        return settled

    async def _observe(self) -> None:
        async with self.app.runtime.observe(here=True) as frames:
            async for frame in frames:
                for view in frame.runs:
                    if not view.owner_pid and (view.status not in ("paused", "blocked") or not view.resumable):
                        self.runs.pop(view.run_id, None)
                    elif view.run_id in self.runs:
                        self.runs[view.run_id].update(view)
                    else:
                        self.runs[view.run_id] = Tracked(view)
                self.app.refresh()

    def active_run(self) -> str | None:
        """The latest that asks something, or else the latest that is live."""
        ranked = sorted(self.runs.values(), key=lambda run: (bool(run.view.owner_pid), bool(run.view.awaiting_input)))
        return ranked[-1].view.run_id if ranked else None

    def offer(self, words: Sequence[str]) -> Mapping[str, str]:
        if not words:
            own = {name: commands.describe(command) for name, command in commands.COMMANDS.items()}
            others = self.session.commands if self.session else {}
            return {f"/{name}": about for name, about in {**own, **others, **own}.items()}
        return workflows.offer(self, words[1:]) if words[0] == "/workflow" else {}

    async def send(self, text: str, follow_up: bool) -> None:
        session = await self.ready()
        name, *rest = text[1:].split(None, 1) if text.startswith("/") and text[1:].strip() else [""]
        if name in commands.COMMANDS:
            return await commands.COMMANDS[name](self, "".join(rest))
        if name.replace("-", "").isalnum() and name not in session.commands:
            raise InvalidInput(
                f"There is no command /{name}.{did_you_mean(name, [*commands.COMMANDS, *session.commands])}"
            )
        await self.say(text, follow_up)

    def press(self, key: str) -> None:
        bound, empty = functools.partial(self.keys.matches, key), not self.composer.text
        if bound("app.workflows.scrollUp") or bound("app.workflows.scrollDown"):
            self._panel.top += 1 if bound("app.workflows.scrollDown") else -1
        elif bound("app.workflows.open"):
            self.submit(f"/workflow connect {self.active_run() or ''}")
        elif bound("app.model.select"):
            self.submit("/model")
        elif empty and bound("app.clear") and self.session and self.session.busy:
            self.app.spawn(self.interrupt)
        elif empty and (bound("app.exit") or (bound("app.clear") and time.monotonic() - self._cleared_at < 2)):
            self.app.spawn(self.app.leave)
        elif empty and bound("app.clear"):
            self._cleared_at = time.monotonic()
            self.app.flash(f"Press {key} again to leave.")
        else:
            super().press(key)

    def scroll(self, across: int, down: int, y: int) -> None:
        if not self.dialog and y >= self.height - self._panel_rows:
            self._panel.top += down
        else:
            super().scroll(across, down, y)

    def below(self, width: int, height: int, spare: int) -> list[Line]:
        runs = list(reversed(self.runs.values()))
        if any(run.working for run in runs):
            self.app.terminal.refresh_in(1)
        rows = self._panel.draw(runs, width, height, spare)
        self._panel_rows = len(rows)
        return rows
