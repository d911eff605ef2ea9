"""Tells a run's tracker when the agent of a stage may be writing files, and which it reads."""

import contextlib
import os
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING

from atomic.actors.run_files import RunFiles
from atomic.agent.protocol import AgentOptions
from atomic.values.records import Json

if TYPE_CHECKING:
    from atomic.actors.file_tracker import WritingCall

READ_ONLY_TOOLS = frozenset(
    {"read", "grep", "find", "ls", "web_fetch", "web_search", "structured_output", "ask_user_question", "intercom"}
)
"""The tools that change no file."""
_DELEGATING_TOOLS = ("subagent", "workflow")
"""The calls that these lead to are recorded by themselves."""
_SEARCHING_TOOLS = ("grep", "find", "ls")
_TOOLS_FOR_ONE_FILE = ("edit", "write")


def only_reads(options: AgentOptions) -> bool:
    """Return whether an agent with these options has no tool that could change a file."""
    if options.tools is None or options.custom_tools or options.mcp:
        return False
    return READ_ONLY_TOOLS.issuperset(options.tools)


class StageFiles:
    """Puts checkpoints around one stage's writing calls.

    Atomic's own agent has one for each call of a tool. An external agent tells of a call only once that has begun, so
    its whole work on a prompt is one call, apart from the time in which it waits for a person.
    """

    def __init__(self, files: RunFiles, options: AgentOptions, stage: int) -> None:
        self._files = files
        self._options = options
        self._step = stage
        """The latest prompt. What a background command does between two prompts is also this one's."""
        self._external_call: WritingCall | None = None
        self._is_external_at_work = False
        self._open_questions = 0

    async def begin_prompt(self, step: int) -> None:
        """Count what the agent does from now on as this prompt's."""
        self._step = step
        if self._options.agent and only_reads(self._options):
            await self._files.tracker.note_search(step, self._options.cwd)
        elif self._options.agent:
            self._is_external_at_work = True
            await self._update_external_call()

    async def end_prompt(self) -> None:
        """Queue the last of an external agent's changes, once it has answered or its program has ended."""
        self._is_external_at_work = False
        await self._update_external_call()

    @contextlib.asynccontextmanager
    async def waiting_for_person(self) -> AsyncIterator[None]:
        """Count no change as an external agent's during the block, since the person may edit files meanwhile."""
        self._open_questions += 1
        try:
            await self._update_external_call()
            yield
        finally:
            self._open_questions -= 1
            await self._update_external_call()

    async def _update_external_call(self) -> None:
        call = self._external_call
        if self._is_external_at_work and not self._open_questions:
            if call is None:
                self._external_call = self._files.tracker.new_call(self._step, reads=True)
                await self._external_call.begin(self._options.cwd)
        elif call:
            self._external_call = None
            await call.end()

    async def record_so_far(self) -> None:
        """Queue what an external agent has changed up to now."""
        if self._external_call:
            await self._external_call.record_so_far()

    @contextlib.asynccontextmanager
    async def using_tool(self, name: str, arguments: Mapping[str, Json]) -> AsyncIterator[None]:
        """Record what a call of one of the agent's tools reads, and what changes during the block."""
        step, cwd = self._step, self._options.cwd
        path = arguments.get("path")
        target = cwd / os.path.expanduser(path) if isinstance(path, str) and "\0" not in path else cwd
        if name in _SEARCHING_TOOLS:
            await self._files.tracker.note_search(step, target)
        elif name in ("read", "edit"):
            await self._files.tracker.note_read(step, cwd, target)
        if name in READ_ONLY_TOOLS or name in _DELEGATING_TOOLS:
            yield
        elif name in _TOOLS_FOR_ONE_FILE:
            async with self._files.tracker.writing(step, target, reads=False):
                yield
        else:
            async with self._files.tracker.writing(step, cwd, str(arguments)):
                yield
