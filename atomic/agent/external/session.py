"""One session of the Agent Client Protocol: the recorded one if the agent can load it, and otherwise a new one."""

import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import TypeAlias

import attrs
import trio

from atomic.agent.entries import Copied, ExternalSessionStarted, ExternalUsageCharged
from atomic.agent.external.launch import STAGE_SERVER, Launch, unsupported
from atomic.agent.external.program import AgentProgram, open_program
from atomic.agent.external.usage import UsageMeter
from atomic.agent.external.vendors.base import Vendor
from atomic.agent.mcp.listening import serve_command, serve_http
from atomic.agent.mcp.server import ToolServer
from atomic.agent.protocol import AgentOptions
from atomic.agent.recorder import ConversationRecorder
from atomic.agent.tools.protocol import Tool
from atomic.models.catalog import split_effort
from atomic.system.jsonrpc import no_methods
from atomic.system.processes import Processes
from atomic.values.errors import AtomicError, Blocked, StageFailed
from atomic.values.records import Json
from atomic.values.spelling import did_you_mean
from atomic.values.usage import NO_USAGE

PROTOCOL_VERSION = 1


@attrs.define
class PermissionRequest:
    """The agent asks whether it may make a tool call, and waits until `answer` is called."""

    call: dict[str, Json]
    options: list[Json]
    chosen_option: str | None = None
    answered: trio.Event = attrs.Factory(trio.Event)

    def answer(self, kinds: Sequence[str]) -> None:
        """Choose an option of the first of these kinds that is offered. With none, the request is cancelled.

        Options are told apart by kind, because each agent has its own ids for them.
        """
        options = [option for option in self.options if isinstance(option, dict)]
        offered = (option.get("optionId") for kind in kinds for option in options if option.get("kind") == kind)
        self.chosen_option = next(offered, None)
        self.answered.set()


@attrs.frozen
class TurnEnded:
    """The agent has answered the prompt request, or has failed."""

    outcome: dict[str, Json] | AtomicError


TurnEvent: TypeAlias = dict[str, Json] | PermissionRequest | TurnEnded
"""Something that the agent sent during a turn. A dict is a session update."""


class AcpSession:
    """The session of one process of an agent. Enter `running`, then call `begin`, then `prompt` for each turn."""

    program: AgentProgram
    _server: ToolServer

    def __init__(
        self,
        vendor: Vendor,
        launch: Launch,
        options: AgentOptions,
        recorder: ConversationRecorder,
        processes: Processes,
        *,
        tools_folder: Path,
        tell: Callable[[str], None],
    ) -> None:
        """The stage's tools are served in `tools_folder`. `tell` gives the agent a note from the sandbox."""
        self.id = ""
        self.has_history = False
        """Whether it was loaded, or has kept a turn since it began."""
        self.messages_sent: int | None = None
        """How many of the conversation's messages this process has had. It is `None` until it has kept a turn."""
        self.takes_images = False
        self.model = vendor.name
        self.meter = vendor.meter()
        self._vendor = vendor
        self._launch = launch
        self._options = options
        self._recorder = recorder
        self._processes = processes
        self._tools_folder = tools_folder
        self._tell = tell
        self._turn_events: trio.MemorySendChannel[TurnEvent] | None = None

    @property
    def in_turn(self) -> bool:
        """Whether the agent has a prompt that it has not answered yet."""
        return self._turn_events is not None

    @contextlib.asynccontextmanager
    async def running(self, tools: Sequence[Tool]) -> AsyncIterator[list[Json]]:
        """Start the program and a server for the stage's tools, and give the list of MCP servers for `begin`."""
        self._server = ToolServer(tools, STAGE_SERVER)
        async with contextlib.AsyncExitStack() as stack:
            servers: list[Json] = []
            if tools and self._vendor.settings.mcp == "http":
                address = await stack.enter_async_context(serve_http(self._server))
                self._launch.sandbox.allow_server(address.url)
                header = {"name": "Authorization", "value": f"Bearer {address.token}"}
                servers.append({"type": "http", "name": STAGE_SERVER, "url": address.url, "headers": [header]})
            elif tools:
                command, *arguments = await stack.enter_async_context(serve_command(self._server, self._tools_folder))
                servers.append({"name": STAGE_SERVER, "command": command, "args": arguments, "env": []})
            self.program = await stack.enter_async_context(
                open_program(self._processes, self._vendor, self._launch, self._on_request, self._on_notification)
            )
            yield servers

    async def begin(self, servers: list[Json]) -> None:
        """Load the stage's recorded session or make a new one, and set its mode, model and thinking level."""
        greeting = await self.program.call(
            "initialize", {"protocolVersion": PROTOCOL_VERSION, "clientCapabilities": {}}
        )
        if greeting.get("protocolVersion") != PROTOCOL_VERSION:
            raise unsupported(self._options, f"does not speak version {PROTOCOL_VERSION} of the Agent Client Protocol.")
        capabilities = greeting.get("agentCapabilities") or {}
        prompt_capabilities = capabilities.get("promptCapabilities") or {}
        self.takes_images = bool(prompt_capabilities.get("image"))

        params = {"cwd": str(self._launch.cwd.resolve()), "mcpServers": servers, "_meta": self._launch.session_meta}
        opened = None
        if capabilities.get("loadSession"):
            opened = await self._load(params)
        if opened is None:
            opened = await self.program.call("session/new", params)
            self.id = str(opened.get("sessionId"))
        if self._launch.mode:
            await self.program.call("session/set_mode", {"sessionId": self.id, "modeId": self._launch.mode})
        await self._choose_model(opened.get("configOptions") or [])
        if not self.has_history:
            await self._recorder.record(self._start_entry(self.id))

    def _start_entry(self, session_id: str) -> ExternalSessionStarted:
        cwd = str(self._launch.cwd.resolve())
        return ExternalSessionStarted(session_id, agent=self._vendor.name, stage=self._options.name, cwd=cwd)

    async def _load(self, params: dict[str, Json]) -> dict[str, Json] | None:
        """Load the recorded session, and return the agent's answer. Returns `None` if there is none that it loads."""
        recorded = self._recorded_session()
        if recorded is None:
            return None
        self.id, meter = recorded
        try:
            opened = await self.program.call("session/load", {"sessionId": self.id, **params})
        except (StageFailed, Blocked):
            # It may be saved on another machine, or not at all. An agent may also want a login only for loading.
            return None
        self.has_history = True
        self.meter = meter
        return opened

    def _recorded_session(self) -> tuple[str, UsageMeter] | None:
        """Return the id of this stage's own latest session, and a meter that knows what was charged for it."""
        charged = NO_USAGE
        reported_costs = []
        for _, entry in reversed(self._recorder.conversation.path()):
            match entry:
                case ExternalUsageCharged(usage, reported_cost):
                    charged += usage
                    reported_costs.append(reported_cost)
                case ExternalSessionStarted(session_id) if entry == self._start_entry(session_id):
                    return session_id, self._vendor.meter(charged, reported_costs)
                case ExternalSessionStarted() | Copied():
                    break
        return None

    async def _choose_model(self, config_options: list[Json]) -> None:
        model = str(self._options.model or "")
        effort = self._options.thinking
        if not self._vendor.settings.model_flag:  # Otherwise the model was given on the command line.
            model, effort_in_name = split_effort(model)
            effort = effort_in_name or effort
            if model:
                config_options = await self._set_option(config_options, "model", model)
        if effort:
            await self._set_option(config_options, "thought_level", effort)
        current = _option_of(config_options, "model").get("currentValue")
        self.model = f"{self._vendor.name}/{current or model or 'default'}"

    async def _set_option(self, config_options: list[Json], category: str, wanted: str) -> list[Json]:
        """Set one of the session's options, and return them all as they now stand."""
        option = _option_of(config_options, category)
        values: list[str] = []
        for choice_or_group in option.get("options", ()):
            choices = choice_or_group.get("options", [choice_or_group])
            values.extend(choice["value"] for choice in choices)
        _, _, without_provider = wanted.partition("/")
        value = wanted if wanted in values else without_provider
        if value not in values:
            what = category.replace("_", " ")
            raise unsupported(self._options, f"offers no {what} {wanted!r}.{did_you_mean(wanted, values)}")
        params = {"sessionId": self.id, "configId": option["id"], "value": value}
        changed = await self.program.call("session/set_config_option", params)
        return changed.get("configOptions") or config_options

    async def prompt(self, content: list[Json], events: trio.MemorySendChannel[TurnEvent]) -> None:
        """Run one turn. All that the agent sends goes to `events` in order, and last of all a `TurnEnded`."""
        self._turn_events = events
        self.meter.begin_turn()
        try:
            reply = await self.program.call("session/prompt", {"sessionId": self.id, "prompt": content}, unlimited=True)
            self.meter.end_turn(reply.get("usage"))
            ended = TurnEnded(reply)
        except AtomicError as error:
            self.meter.end_turn(None)
            ended = TurnEnded(error)
        finally:
            self._turn_events = None
        await self._check_sandbox()
        with contextlib.suppress(trio.BrokenResourceError):
            await events.send(ended)

    async def cancel(self) -> None:
        """Ask the agent to end its turn. It does nothing if the agent has gone."""
        with contextlib.suppress(AtomicError):
            await self.program.peer.notify("session/cancel", {"sessionId": self.id})

    def require_tools(self) -> None:
        """Raise `StageFailed` if the agent ignored the stage's tools. Call it once its model has begun to answer."""
        # A stage can do without Intercom, which it did not ask for.
        names = [tool.spec.name for tool in self._server.tools if tool.spec.name != "intercom"]
        if names and self._vendor.settings.trust and not self._server.listed.is_set():
            problem = f"The agent {self._vendor.name} did not take the stage's tools ({', '.join(names)})."
            fix = f"It needs a trusted folder for that. If you trust {self._launch.cwd}, run there: atomic trust"
            raise StageFailed(f"{problem}\n{fix}", "agent_failed")

    async def fetch_totals(self) -> None:
        """Bring the meter up to date, for an agent that must be asked what it has spent."""
        self.meter.raise_totals(await self._vendor.fetch_totals(self._processes, self._launch, self.id))

    async def charge(self) -> None:
        """Record what the session has spent since it was last charged."""
        due = self.meter.take_due()
        if due != NO_USAGE:
            entry = ExternalUsageCharged(due, self.meter.reported_cost)
            await self._recorder.record(entry, usage=due, model=self.model)

    async def _check_sandbox(self) -> None:
        """Do what follows each command of Atomic's own agent: disable new git hooks, and publish a worktree's refs."""
        if notes := await self._launch.sandbox.disarm():
            self._tell(notes)

    async def _pass_to_turn(self, event: TurnEvent) -> bool:
        """Give an event to the current turn, and tell whether one took it."""
        if self._turn_events is None:  # Outside a turn come only the updates with which it replays a loaded session.
            return False
        try:
            await self._turn_events.send(event)
        except trio.BrokenResourceError:
            return False
        return True

    async def _on_notification(self, method: str, params: Json) -> None:
        match method, params:
            case "session/update", {"update": dict(update), "sessionId": session_id} if session_id == self.id:
                update = self._vendor.translate_update(update)
                if self.in_turn and update.get("sessionUpdate") == "usage_update":
                    self.meter.on_usage_update(update)
                if self.in_turn and update.get("status") in ("completed", "failed"):
                    await self._check_sandbox()
                await self._pass_to_turn(update)
            case _ if self.in_turn:
                self.meter.on_notification(method, params)

    async def _on_request(self, method: str, params: Json) -> Json:
        match method, params:
            case "session/request_permission", {"toolCall": dict(call), "options": list(options)}:
                request = PermissionRequest(self._vendor.translate_call(call), options)
                if await self._pass_to_turn(request):
                    await request.answered.wait()
                if request.chosen_option:
                    return {"outcome": {"outcome": "selected", "optionId": request.chosen_option}}
                return {"outcome": {"outcome": "cancelled"}}
        return await no_methods(method, params)


def _option_of(config_options: list[Json], category: str) -> dict[str, Json]:
    """Return the session's option in this category, or an empty dict if it has none."""
    return next((option for option in config_options if option.get("category") == category), {})
