"""The conversations that go on from finished stages."""

import contextlib
import weakref
from collections.abc import AsyncIterator
from pathlib import Path

import attrs
import trio

from atomic.actors.chat.actor import SessionBusy
from atomic.actors.chat.journal import JournalChats
from atomic.actors.journal_writer import in_thread
from atomic.agent.protocol import AgentOptions
from atomic.agent.services import Services
from atomic.agent.toolbox import known_names
from atomic.agent.tools.coding import CODING_TOOL_NAMES
from atomic.control.host import Host
from atomic.control.presenter import HumanInput
from atomic.control.runtime import Runtime
from atomic.journal.selectors import find_step
from atomic.journal.state import Node, RunState
from atomic.journal.statuses import ENDED
from atomic.sessions.library import Library
from atomic.sessions.opening import converse
from atomic.sessions.session import Session
from atomic.system.folders import run_output_folder
from atomic.values.errors import InvalidInput, WorkflowRunControlError

_KEPT = ("model", "fallback_models", "agent", "system", "tools", "excluded_tools", "sandbox", "permissions", "secrets")


def _finished(state: RunState, stage_id: str) -> Node:
    stage = find_step(state, stage_id)
    if stage.start.kind != "stage":
        raise InvalidInput(f"{stage.start.name!r} is a {stage.start.kind}. Only an agent's stage has a conversation.")
    if stage.status not in ENDED:
        raise WorkflowRunControlError(f"Stage {stage.start.name!r} is {stage.status}. Steer it instead.", state.run_id)
    return stage


def _options(state: RunState, stage: Node, services: Services) -> AgentOptions:
    """Never more than the stage had. Its own tools and MCP servers were its workflow's code, and are left out."""
    name = stage.start.name
    if not (setup := state.stage_setups.get(stage.index)):
        raise WorkflowRunControlError(f"Stage {name!r} has no conversation to go on from.", state.run_id)
    if not (cwd := Path(setup.cwd)).is_dir():
        raise WorkflowRunControlError(f"The folder of stage {name!r}, {cwd}, is gone.", state.run_id)
    given = {option: getattr(setup, option) for option in _KEPT}
    options = AgentOptions(name=name, cwd=cwd, tool_limit=state.created.tool_limit, **given)
    if options.agent:
        return options
    known = {*CODING_TOOL_NAMES, *known_names(services.resources.extensions.tools.values())}
    return attrs.evolve(
        options,
        model=options.model or stage.model,
        tools=options.tools and [tool for tool in options.tools if tool in known],
        excluded_tools=[tool for tool in (*options.excluded_tools, *setup.custom_tools) if tool in known],
        mcp=False,
    )


class FollowUps:
    def __init__(self, _host: Host) -> None:
        self._open: dict[tuple[str, int], Session] = {}
        self._asking: weakref.WeakValueDictionary[tuple[str, int], trio.Lock] = weakref.WeakValueDictionary()

    @contextlib.asynccontextmanager
    async def open(
        self, runtime: Runtime, run_id: str, stage_id: str, human_input: HumanInput | None = None
    ) -> AsyncIterator[Session]:
        host = runtime.host
        state, _ = await host.state_of(run_id)
        stage = _finished(state, stage_id)
        options = _options(state, stage, host.services)
        if host.store.location != ":memory:":
            options = attrs.evolve(options, output_folder=run_output_folder(state.run_id))
        base = await in_thread(host.store.read, state.run_id, stage.index)
        kept = Library(JournalChats(host.writer, host.owner, state.run_id))
        # A stage that a resume tries again grows, and earlier follow-ups then no longer follow it.
        async with (
            kept.open(f"{state.run_id}.{stage.index}.{len(base)}", base) as log,
            converse(runtime, Library.of(host), log, options, human_input, None, main=False) as session,
        ):
            self._open[state.run_id, stage.index] = session
            try:
                yield session
            finally:
                self._open.pop((state.run_id, stage.index), None)

    async def ask(self, runtime: Runtime, run_id: str, stage_id: str, message: str) -> str:
        """Questions take turns, and join the chat if a person has it open here."""
        state, _ = await runtime.host.state_of(run_id)
        key = state.run_id, _finished(state, stage_id).index
        async with self._asking.setdefault(key, trio.Lock()), contextlib.AsyncExitStack() as stack:
            session = self._open.get(key) or await stack.enter_async_context(self.open(runtime, run_id, stage_id))
            while True:
                await session.wait_until_idle()
                with contextlib.suppress(SessionBusy):
                    answer = await session.prompt(message)
                    break
        if answer is None:
            raise WorkflowRunControlError(f"Stage {stage_id!r} was stopped before it answered.", state.run_id)
        return answer.text
