"""The chat of one stage: steering while it is live, and a post-mortem once it has finished."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from atomic.actors.requests import TaskView
from atomic.control.node_views import NodeView
from atomic.journal.statuses import ENDED
from atomic.ui.chat.commands import COMMANDS, pick_model
from atomic.ui.chat.conversation import ShownConversation
from atomic.ui.chat.tasks import TASKS_DESCRIPTION, inspect_tasks
from atomic.ui.chat.view import ChatScreen
from atomic.ui.followed_run import FollowedRun
from atomic.ui.runs import cost_text, status_mark
from atomic.ui.terminal.lines import Line, hints, rule, shorten, spread
from atomic.ui.terminal.theme import STATUS_STYLES
from atomic.ui.widgets.view import Display
from atomic.values.errors import InvalidInput
from atomic.values.messages import Image
from atomic.values.usage import cached_text

if TYPE_CHECKING:
    from atomic.sessions.session import Session


class StageChat(ChatScreen):
    """Shows a stage's stream, until a question about its finished work opens a session that goes on from it."""

    def __init__(
        self, display: Display, followed: FollowedRun, step: str, main_chat_summary: Callable[[], list[Line]]
    ) -> None:
        super().__init__(display, followed.connection, Path(followed.run.view.cwd))
        self.conversation: ShownConversation = ShownConversation(self.transcript)
        self._followed = followed
        self._run = followed.run
        self._run_id = followed.run_id
        self._step = step
        self._main_chat_summary = main_chat_summary
        self._opening_session = trio.Lock()
        self._postponed_question: str | None = None
        """The id of the question that the user has closed without an answer."""

    @property
    def _node(self) -> NodeView:
        return self._run.nodes[self._step]

    # Following the stage.

    async def follow(self) -> None:
        self._postponed_question = None
        detail = await self.connection.runtime.get_stage(self._run_id, self._step)
        if detail.cwd:
            self.cwd = Path(detail.cwd)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._ask_questions)
            while not self.session:
                owner = self._run.view.owner_pid
                async with self.connection.runtime.stream(self._run_id, self._step) as items:
                    async for item in items:
                        if not self.session:
                            self.conversation.take_streamed(item.event)
                            self.display.refresh()
                await self._followed.until_worth_streaming(owner)

    async def _ask_questions(self) -> None:
        """Put each of the stage's questions to the user as it comes."""
        answered: set[str] = set()

        def has_new_question() -> bool:
            question = self._run.question_at(self._step)
            return question is not None and question.prompt_id not in (*answered, self._postponed_question)

        while True:
            await self._followed.changes.until(has_new_question)
            await self.until_not_typing()
            question = self._run.question_at(self._step)
            if question is None:
                continue
            if await self._followed.answer(question, self):
                answered.add(question.prompt_id)
            else:
                self._postponed_question = question.prompt_id

    # Input.

    def completions(self, words: Sequence[str]) -> Mapping[str, str]:
        if words:
            return {}
        offered = {"/tasks": TASKS_DESCRIPTION, "/model": "Choose this stage's model"}
        if self.connection.local:
            offered |= {f"/{name}": description for name, description in self.connection.local.skills().items()}
        return offered

    async def send(self, text: str, images: Sequence[Image], *, follow_up: bool) -> None:
        first_word, *rest = text.split(None, 1)
        if first_word == "/tasks":
            await inspect_tasks(self)
        elif first_word == "/model":
            await self._choose_model("".join(rest))
        elif first_word.startswith("/") and first_word[1:] in COMMANDS:
            raise InvalidInput(f"{first_word} is a command of the main chat. ctrl+x goes up a level.")
        elif self._node.status not in ENDED:
            await self._steer(text, follow_up=follow_up)
        elif self.connection.local:
            await self._post_mortem()
            await self._send_to_session(text, images, follow_up=follow_up)
        else:
            self.transcript.add("user", text)
            self.tell(await self.connection.acting.chat(self._run_id, self._step, text), "assistant")

    async def _post_mortem(self) -> "Session":
        """Return the session about the finished stage, and first open it if need be."""
        async with self._opening_session:
            if not self.session:
                await self.display.nursery.start(self._keep_post_mortem_open)
        assert self.session
        return self.session

    async def _choose_model(self, name: str) -> None:
        """Change the model of the stage, or once it has finished, of the conversation about it."""
        runtime = self.connection.acting
        current = self.session.model if self.session else self._node.model
        name = name or await pick_model(self, await runtime.list_models(), current) or ""
        if not name:
            return
        if self._node.status in ENDED and self.connection.local:
            session = await self._post_mortem()
            await session.set_model(name)
            self.update_facts()
            self.tell(f"The model is now {session.model}.")
        else:
            self.tell(await runtime.switch(self._run_id, self._step, name))

    async def listening_session(self) -> "Session | None":
        if not self.connection.local:
            raise InvalidInput("This run is on a server, where the app runs no shell command.")
        return self.session

    async def _steer(self, text: str, *, follow_up: bool) -> None:
        runtime = self.connection.acting
        status = self._node.status
        if text.startswith("/skill:"):
            if not self.connection.local or status == "blocked":
                raise InvalidInput("Skills are not available in this stage now.")
            text = self.connection.local.expand_skill(text)
        async with self._sending:
            outcome = await runtime.steer(self._run_id, self._step, text, follow_up=follow_up)
        if status == "paused" and self._run_goes_on():
            await runtime.resume(self._run_id, stage_id=self._step)
        elif status != "running" or not self._run.view.owner_pid:
            self.tell(outcome.message)

    def _run_goes_on(self) -> bool:
        """Tell whether a process has the run and has not paused it, so that this stage can be resumed alone."""
        return bool(self._run.view.owner_pid) and self._run.view.status != "paused"

    async def _keep_post_mortem_open(self, task_status: "trio.TaskStatus[None]") -> None:
        """Show a post-mortem until the stage is tried again, so that an answer goes on while the user is elsewhere."""
        runtime = self.connection.runtime
        async with runtime.open_post_mortem(self._run_id, self._step, human_input=self.ask_question) as session:
            self.cwd = session.cwd
            with self.showing(session):
                task_status.started()
                await self._followed.changes.until(lambda: self._node.status not in ENDED)

    async def interrupt(self) -> None:
        """Stop the post-mortem's agent, or pause the stage. With nothing to stop, go back to the graph."""
        if self.session and self.session.busy:
            await super().interrupt()
        elif self.activity():
            await self.connection.runtime.pause(self._run_id, stage_id=self._step)
        else:
            self.display.go_up()

    def dequeue(self) -> None:
        if self.session:
            super().dequeue()
        elif self._node.status not in ENDED:
            self.display.spawn(self._withdraw)

    async def _withdraw(self) -> None:
        async with self._sending:
            self._restore(await self.connection.acting.withdraw(self._run_id, self._step))

    async def list_tasks(self, only: str | None = None) -> list[TaskView]:
        if self.session:
            return await super().list_tasks(only)
        return await self.connection.runtime.tasks(self._run_id, self._step, only)

    async def act_on_task(self, task_id: str, line: str | None) -> None:
        if self.session:
            await super().act_on_task(task_id, line)
        else:
            await self.connection.acting.task(self._run_id, self._step, task_id, line=line, cancel=line is None)

    def press(self, key: str) -> None:
        is_empty = not self.composer.text and not self.is_running_command
        submits_nothing = is_empty and self.keys.matches(key, "tui.input.submit")
        if is_empty and self.keys.matches(key, "app.clear"):
            self.display.go_up()
        elif submits_nothing and self._run.question_at(self._step):
            self._postponed_question = None
            self._followed.changes.announce()
        elif submits_nothing and self._node.status == "paused":
            stage_id = self._step if self._run_goes_on() else None
            self.display.spawn(functools.partial(self.connection.acting.resume, self._run_id, stage_id=stage_id))
        else:
            super().press(key)

    # Drawing.

    def activity(self) -> str | None:
        if self.session:
            return super().activity()
        if self._run.status_of(self._node) != "running":
            return None
        return super().activity() or "Working"

    def label(self) -> Line:
        return [("accent", "[stage: "), *shorten([("accent", self._node.name)], 24), ("accent", "]")]

    def body(self, width: int, height: int) -> list[Line]:
        status = self._run.status_of(self._node)
        left = [("", " "), status_mark(status)]
        if width >= 80:
            left.append(("muted", f"{self._run.view.name} › "))
        left.append(("bold", self._run.name_of(self._node)))
        took = self._run.time_of(self._node)
        right = [(STATUS_STYLES[status], status), ("muted", f"  {took} " if took else " ")]
        return [spread(left, right, width), rule([], width), *super().body(width, max(1, height - 2))]

    def foot(self, width: int, height: int) -> list[Line]:
        self.placeholder = self._placeholder()
        if not self.session:
            model = self.conversation.status.model or self._node.model or ""
            self.facts = [model, cost_text(self._node.usage), cached_text(self._node.usage)]
        return super().foot(width, height)

    def _placeholder(self) -> str:
        status = self._run.status_of(self._node)
        if status in ENDED:
            return "Ask about its work"
        if status == "paused":
            return "Enter resumes, with any message"
        if status == "waiting":
            return "Enter opens its question" if self._run.is_asking(self._node) else "Tell it how to go on"
        return "Steer this stage"

    def status(self, width: int) -> list[Line]:
        keys = [("ctrl+x", "return to graph")]
        if not self.dialog:
            keys.append((self.keys.label("app.message.followUp"), "follow up"))
            keys.append((self.keys.label("app.tools.expand"), "expand"))
        return [*self._main_chat_summary(), [("", " "), *hints(keys, width - 1)]]
