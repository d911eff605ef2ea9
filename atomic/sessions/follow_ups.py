"""The conversations that go on from finished stages. They control no workflows, and have no mailbox."""

import contextlib
import uuid
import weakref
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Protocol, Self, TypeVar

import attrs
import trio

from atomic.actors.chat.messages import AnswerPrompt, SessionBusy, perform
from atomic.actors.chat.store import ChatStore
from atomic.actors.journal_writer import in_thread
from atomic.agent.protocol import AgentOptions, Answer, Prompt
from atomic.agent.services import Services
from atomic.agent.toolbox import known_names
from atomic.control.caller import Caller
from atomic.control.host import Host
from atomic.control.presenter import HumanInput
from atomic.journal.selectors import find_step
from atomic.journal.state import Node, RunState
from atomic.journal.statuses import ENDED
from atomic.sessions.library import Library
from atomic.sessions.project import SessionProject
from atomic.sessions.running import RunningChat, run_chat
from atomic.sessions.session import Session
from atomic.system.folders import run_output_folder
from atomic.values.errors import InvalidInput, WorkflowRunControlError

_INHERITED_OPTIONS = (
    "model",
    "fallback_models",
    "agent",
    "system",
    "system_prompt",
    "tools",
    "excluded_tools",
    "sandbox",
    "network",
    "permissions",
    "secrets",
)


class _ActsForCaller(Protocol):
    """The part of `Runtime` that makes a session's `workflows`."""

    @property
    def caller(self) -> Caller: ...

    def acting_as(self, actor: str, *, session: str | None = None) -> Self: ...


Workflows = TypeVar("Workflows", bound=_ActsForCaller)


class FollowUps:
    """A host's open conversations with finished stages. A stage has one, which all who ask share."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._open: dict[tuple[str, int], RunningChat] = {}
        self._locks: weakref.WeakValueDictionary[tuple[str, int], trio.Lock] = weakref.WeakValueDictionary()

    @contextlib.asynccontextmanager
    async def open(
        self, runtime: Workflows, run_id: str, stage_id: str, human_input: HumanInput | None = None
    ) -> AsyncIterator[Session[Workflows]]:
        """Open a finished stage's conversation as a session, whose `workflows` is made from `runtime`."""
        state, _ = await self._host.state_of(run_id)
        async with self._run(state, _finished_stage(state, stage_id), human_input) as chat:
            workflows = runtime.acting_as(runtime.caller.actor, session=chat.view.info.id)
            yield Session(workflows, Library.of(self._host), chat, SessionProject(self._host, workflows.caller))

    async def ask(self, run_id: str, stage_id: str, message: str) -> str:
        """Return a finished stage's answer. Questions take turns, and join the chat if a person has it open here."""
        state, _ = await self._host.state_of(run_id)
        stage = _finished_stage(state, stage_id)
        if not message.strip():
            raise InvalidInput("The prompt is empty.")
        key = (state.run_id, stage.index)
        async with self._locks.setdefault(key, trio.Lock()), contextlib.AsyncExitStack() as stack:
            chat = self._open.get(key) or await stack.enter_async_context(self._run(state, stage, None))
            answer = await _answer_when_idle(chat, message)
        if answer is None:
            raise WorkflowRunControlError(f"Stage {stage_id!r} was stopped before it answered.", state.run_id)
        return answer.text

    @contextlib.asynccontextmanager
    async def _run(self, state: RunState, stage: Node, human_input: HumanInput | None) -> AsyncIterator[RunningChat]:
        host = self._host
        store = ChatStore.in_journal(host.writer, host.owner, state.run_id, host.services.clock)
        options = _agent_options(state, stage, host.services)
        if not store.journal.in_memory:
            options = attrs.evolve(options, output_folder=run_output_folder(state.run_id))
        stage_entries = await in_thread(host.store.read, state.run_id, stage.index)
        # A stage that a resume tries again grows, and earlier follow-ups then no longer follow it.
        chat_id = f"{state.run_id}.{stage.index}.{len(stage_entries)}"
        async with (
            store.open(chat_id, stage_entries) as log,
            run_chat(host, log, options, human_input=human_input) as chat,
        ):
            self._open[state.run_id, stage.index] = chat
            try:
                yield chat
            finally:
                self._open.pop((state.run_id, stage.index), None)


async def _answer_when_idle(chat: RunningChat, text: str) -> Answer | None:
    request = AnswerPrompt(Prompt(str(uuid.uuid4()), text, answer_is_awaited=True))
    while True:
        await chat.view.wait_until_idle()
        with contextlib.suppress(SessionBusy):
            return await perform(chat.ref, request)


def _finished_stage(state: RunState, stage_id: str) -> Node:
    stage = find_step(state, stage_id)
    if stage.start.kind != "stage":
        raise InvalidInput(f"{stage.start.name!r} is a {stage.start.kind}. Only an agent's stage has a conversation.")
    if stage.status not in ENDED:
        raise WorkflowRunControlError(f"Stage {stage.start.name!r} is {stage.status}. Steer it instead.", state.run_id)
    return stage


def _agent_options(state: RunState, stage: Node, services: Services) -> AgentOptions:
    """Return options that give no more than the stage had.

    Its custom tools and MCP servers came from its workflow's code, and are left out.
    """
    name = stage.start.name
    setup = state.stage_setups.get(stage.index)
    if setup is None:
        raise WorkflowRunControlError(f"Stage {name!r} has no conversation to go on from.", state.run_id)
    cwd = Path(setup.cwd)
    if not cwd.is_dir():
        raise WorkflowRunControlError(f"The folder of stage {name!r}, {cwd}, is gone.", state.run_id)
    inherited = {option: getattr(setup, option) for option in _INHERITED_OPTIONS}
    options = AgentOptions(name=name, cwd=cwd, tool_limit=state.created.tool_limit, **inherited)
    if options.agent:
        return options
    known = known_names(services.resources.extensions.tools.values())
    tools = None if options.tools is None else [tool for tool in options.tools if tool in known]
    excluded = [tool for tool in (*options.excluded_tools, *setup.custom_tools) if tool in known]
    return attrs.evolve(options, model=options.model or stage.model, tools=tools, excluded_tools=excluded, mcp=False)
