"""A session: a conversation with an agent, as a program or an interface uses it."""

import contextlib
import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import attrs
import trio

from atomic.actors.chat.actor import SessionClosed
from atomic.actors.chat.store import SessionInfo
from atomic.actors.core import Overrun
from atomic.agent.conversation import Conversation, TranscriptEntry, TreeEntry
from atomic.agent.events import CompactionEnd
from atomic.agent.native import NativeAgent
from atomic.agent.tools.subagent import Subagents
from atomic.agent.tools.tasks import Tasks
from atomic.control.presenter import HumanInput
from atomic.control.views import PendingInput
from atomic.models.protocol import Effort
from atomic.sessions.events import Listener, SessionEvent
from atomic.sessions.library import Forked, write_export
from atomic.sessions.talk import Talk
from atomic.values.checking import check
from atomic.values.errors import InvalidInput
from atomic.values.terminal import one_line
from atomic.values.usage import Usage


@attrs.frozen
class ContextUse:
    tokens: int
    window: int | None


class Session(Talk):
    # Watching.

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Calls the listener, which must not wait, with every event. Returns a function that unsubscribes."""
        return self._audience.subscribe(listener)

    def events(self) -> "contextlib.AbstractContextManager[trio.MemoryReceiveChannel[SessionEvent | Overrun]]":
        """Events to iterate over, until the session closes. A reader that falls far behind gets an `Overrun`."""
        return self._audience.feed.subscribe()

    @property
    def _conversation(self) -> Conversation:
        agent = None if self._chat.ended else self._chat.agent
        return agent.conversation if isinstance(agent, NativeAgent) else Conversation(self._chat.log.history)

    def transcript(self) -> list[TranscriptEntry]:
        return self._conversation.transcript()

    @property
    def usage(self) -> Usage:
        return self.info.usage

    @property
    def context(self) -> ContextUse:
        """The size of the next request, and the most that the model takes. An external agent tells neither."""
        if not isinstance(agent := self._chat.agent, NativeAgent):
            return ContextUse(0, None)
        return ContextUse(agent.conversation.branch.tokens, model.context_window if (model := agent.model) else None)

    # Questions.

    @property
    def questions(self) -> list[PendingInput]:
        return self._questions.pending

    def answer(self, prompt_id: str, reply: object) -> None:
        """Answers in place of the `human_input` adapter, whose call is cancelled. `None` declines."""
        self._questions.answer(prompt_id, reply)

    def bind_human_input(self, human_input: HumanInput | None) -> None:
        """Puts the session's questions to this adapter from now on. Those that are open go unanswered."""
        self._questions.bind(human_input)

    # The agent.

    @property
    def _native(self) -> NativeAgent:
        if not isinstance(agent := self._chat.agent, NativeAgent):
            raise InvalidInput(f"This conversation is with {self._chat.options.agent}, which does not offer that.")
        return agent

    @property
    def cwd(self) -> Path:
        return self._chat.options.cwd

    @property
    def model(self) -> str | None:
        """`None` while there is none. For an external agent, its name."""
        if self._chat.options.agent:
            return self._chat.options.agent
        return model.name if (model := self._native.model) else None

    @property
    def thinking_level(self) -> Effort | None:
        return None if self._chat.options.agent else self._native.thinking_level

    async def set_model(self, model: str) -> None:
        await self._native.set_model(model)

    async def set_thinking_level(self, level: Effort) -> None:
        await self._native.set_thinking_level(level)

    @property
    def tools(self) -> list[str]:
        return [] if self._chat.options.agent else list(self._native.tools)

    @property
    def commands(self) -> Mapping[str, str]:
        """The extensions' commands, prompt templates and `skill:NAME`s that may follow a slash, with descriptions."""
        return self.workflows.host.services.resources.commands

    @property
    def tasks(self) -> Tasks:
        """Background commands: `list`, `start`, `wait`, `feed` and `cancel`."""
        assert self._native.tasks
        return self._native.tasks

    @property
    def subagents(self) -> Subagents:
        """Those in the background: `running` and `cancel`."""
        return self._native.subagents

    async def reload(self) -> None:
        """Reads extensions, skills, prompts and workflows again. If an extension fails, the old set stays."""
        self.workflows.host.services.resources.reload()
        await self.workflows.reload()

    # The conversation.

    async def compact(self, query: str = "", *, share: float = 0.4) -> CompactionEnd | None:
        """Drops old lines until about `share` is left, keeping first those with words of `query`."""
        return await self._do(functools.partial(self._native.compact, query, share=share))

    def tree(self) -> list[TreeEntry]:
        return self._conversation.tree()

    async def navigate(self, entry_id: int) -> str | None:
        """Goes on from an entry of any branch. For a user's message it goes to just before, and returns the text."""
        return await self._do(functools.partial(self._native.navigate, entry_id))

    async def fork(self, entry_id: int | None = None) -> Forked:
        """Stores a copy up to an entry, or of all. Open it with `resume=` its id, and `storage=` this `library`."""
        return await self.library.fork_of(self.info, list(self._chat.log.history), entry_id)

    def export(self, path: str | os.PathLike[str]) -> Path:
        return write_export(self.info, self._chat.log.history, path)

    @property
    def info(self) -> SessionInfo:
        return self._chat.log.info

    async def set_name(self, name: str | None) -> None:
        await self._describe(name=one_line(check(name, str | None, "name") or "") or None)

    async def summarise(self) -> str:
        """Asks the model for a sentence on the conversation, which lists then show."""
        through = len(self._chat.log.history) - 1
        reply = await self._native.summarise()
        summary = one_line(reply.text, 400)
        await self._describe(summary=summary, summarized_through=through, usage=self.usage + reply.usage)
        return summary

    async def _describe(self, **changes: Any) -> None:
        if self._chat.ended:
            raise SessionClosed
        await self._chat.log.describe(**changes)
