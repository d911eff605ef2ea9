"""One session of a running agent: the recorded one if it can load that, and otherwise a new one."""

import contextlib
import tempfile
from collections.abc import AsyncIterator, Sequence
from typing import TypeAlias

import attrs
import trio

from atomic.agent.desk import Desk
from atomic.agent.entries import Copied, ExternalSessionStarted, ExternalUsageCharged, Note
from atomic.agent.external import gemini
from atomic.agent.external.launch import SERVER, Launch, cannot
from atomic.agent.external.meter import Meter
from atomic.agent.external.program import Program, open_program
from atomic.agent.external.table import Row
from atomic.agent.mcp.listening import serve_command, serve_http
from atomic.agent.mcp.server import ToolServer, parse
from atomic.agent.tools.protocol import Tool
from atomic.models.catalog import split_effort
from atomic.system.jsonrpc import no_methods
from atomic.values.errors import AtomicError, Blocked, StageFailed
from atomic.values.records import Json
from atomic.values.spelling import did_you_mean
from atomic.values.usage import NO_USAGE

PROTOCOL = 1


@attrs.define
class Permission:
    """The agent waits until `settle` is called."""

    call: dict[str, Json]
    options: list[Json]
    chosen: str | None = None
    settled: trio.Event = attrs.Factory(trio.Event)

    def settle(self, kind: str | None) -> None:
        """Options are told apart by kind, because each agent has its own ids. With no such option it is cancelled."""
        fitting = (each.get("optionId") for each in self.options if isinstance(each, dict) and each.get("kind") == kind)
        self.chosen = next(fitting, None) if kind else None
        self.settled.set()


@attrs.frozen
class Ended:
    outcome: dict[str, Json] | AtomicError


News: TypeAlias = dict[str, Json] | Permission | Ended


class Session:
    program: Program
    _server: ToolServer

    def __init__(self, desk: Desk, row: Row, launch: Launch) -> None:
        self._desk, self._row, self._launch = desk, row, launch
        self.id = ""
        self.has_history = False
        """Whether it was loaded, or has kept a turn since it began."""
        self.takes_images = False
        self.model = row.name
        self.meter = Meter(row)
        self._turn: trio.MemorySendChannel[News] | None = None

    @property
    def at_work(self) -> bool:
        return self._turn is not None

    @contextlib.asynccontextmanager
    async def running(self, tools: Sequence[Tool]) -> AsyncIterator[list[Json]]:
        """Starts the program, and gives the MCP servers to tell it of."""
        desk = self._desk
        server = self._server = ToolServer(tools, SERVER)
        async with contextlib.AsyncExitStack() as stack:
            servers: list[Json] = []
            if tools and self._row.mcp == "http":
                endpoint = await stack.enter_async_context(serve_http(server))
                header = {"name": "Authorization", "value": f"Bearer {endpoint.token}"}
                servers.append({"type": "http", "name": SERVER, "url": endpoint.url, "headers": [header]})
            elif tools:
                command, *arguments = await stack.enter_async_context(serve_command(server))
                servers.append({"name": SERVER, "command": command, "args": arguments, "env": []})
            self.program = await stack.enter_async_context(
                open_program(
                    desk.services.processes, self._row, self._launch, desk.options.cwd, self._asked, self._told
                )
            )
            yield servers

    async def begin(self, servers: list[Json]) -> None:
        desk, call = self._desk, self.program.call
        hello = await call("initialize", {"protocolVersion": PROTOCOL, "clientCapabilities": {}})
        if hello.get("protocolVersion") != PROTOCOL:
            raise cannot(desk.options, f"does not speak version {PROTOCOL} of the Agent Client Protocol.")
        able = hello.get("agentCapabilities") or {}
        self.takes_images = bool((able.get("promptCapabilities") or {}).get("image"))
        where = {"cwd": str(desk.options.cwd.resolve()), "mcpServers": servers, "_meta": self._launch.meta}
        owner = {"agent": self._row.name, "stage": desk.options.name, "cwd": where["cwd"]}
        self.id, meter = self._recorded(owner)
        if self.id and able.get("loadSession"):
            # It may be saved on another machine, or not at all. Gemini wants a login for this even if it has a key.
            with contextlib.suppress(StageFailed, Blocked):
                opened = await call("session/load", {"sessionId": self.id, **where})
                self.has_history, self.meter = True, meter
        if not self.has_history:
            opened = await call("session/new", where)
            self.id = str(opened.get("sessionId"))
        if mode := self._launch.mode:
            await call("session/set_mode", {"sessionId": self.id, "modeId": mode})
        await self._choose_model(opened.get("configOptions") or [])
        if not self.has_history:
            await desk.record(ExternalSessionStarted(self.id, **owner))

    def _recorded(self, owner: Json) -> tuple[str, Meter]:
        """This stage's session, and what has been charged for it. A copy of a conversation has none of its own."""
        charged, reported = NO_USAGE, []
        for _, entry in reversed(self._desk.conversation.path()):
            match entry:
                case ExternalUsageCharged(usage, cost):
                    charged += usage
                    reported.append(cost)
                case ExternalSessionStarted(session_id) if entry == ExternalSessionStarted(session_id, **owner):
                    return session_id, Meter(self._row, charged, reported)
                case ExternalSessionStarted() | Copied() | Note():
                    break
        return "", self.meter

    async def _choose_model(self, offered: list[Json]) -> None:
        options = self._desk.options
        model, effort = str(options.model or ""), options.thinking
        if not self._row.model_flag:
            model, named = split_effort(model)
            effort = named or effort
        if model and not self._row.model_flag:
            offered = await self._select(offered, "model", model)
        if effort:
            await self._select(offered, "thought_level", effort)
        current = next((each.get("currentValue") for each in offered if each.get("category") == "model"), None)
        self.model = f"{self._row.name}/{current or model or 'default'}"

    async def _select(self, offered: list[Json], category: str, wanted: str) -> list[Json]:
        option: Json = next((each for each in offered if each.get("category") == category), {})
        values = [each["value"] for group in option.get("options", ()) for each in group.get("options", [group])]
        value = next((name for name in (wanted, wanted.partition("/")[2]) if name in values), None)
        if value is None:
            what = category.replace("_", " ")
            raise cannot(self._desk.options, f"offers no {what} {wanted!r}.{did_you_mean(wanted, values)}")
        params = {"sessionId": self.id, "configId": option["id"], "value": value}
        return (await self.program.call("session/set_config_option", params)).get("configOptions") or offered

    async def prompt(self, blocks: list[Json], news: trio.MemorySendChannel[News]) -> None:
        """One turn. All that the agent says goes to `news` in order, and last of all how the turn ended."""
        self._turn = news
        self.meter.begin_turn()
        try:
            reply = await self.program.call("session/prompt", {"sessionId": self.id, "prompt": blocks}, patient=True)
            self.meter.end_turn(gemini.usage(reply.get("usage")) if self._row.dialect else reply.get("usage"))
            ended = Ended(reply)
        except AtomicError as error:
            self.meter.end_turn(None)
            ended = Ended(error)
        finally:
            self._turn = None
        with contextlib.suppress(trio.BrokenResourceError):
            await news.send(ended)

    def require_tools(self) -> None:
        """Call it once the model has begun to answer. A stage can do without Intercom, which it did not ask for."""
        names = [tool.spec.name for tool in self._server.tools if tool.spec.name != "intercom"]
        if names and self._row.trust and not self._server.listed.is_set():
            problem = f"The agent {self._row.name} did not take the stage's tools ({', '.join(names)})."
            fix = f"It needs a trusted folder for that. If you trust {self._desk.options.cwd}, run there: atomic trust"
            raise StageFailed(f"{problem}\n{fix}", "agent_failed")

    async def cancel(self) -> None:
        with contextlib.suppress(AtomicError):
            await self.program.peer.notify("session/cancel", {"sessionId": self.id})

    async def read_export(self) -> None:
        """OpenCode reports only a turn's last request. It cuts a long export short on a pipe, so this uses a file."""
        if self._row.tokens == "export":
            argv = self._launch.argv
            command = [*argv[: argv.index("acp") if "acp" in argv else 1], "export", self.id]
            processes, cwd = self._desk.services.processes, self._desk.options.cwd
            with tempfile.TemporaryFile() as file, trio.move_on_after(self._row.idle_timeout):
                async with processes.open(command, cwd=cwd, env=self._launch.env, stdout=file, delegated=True) as child:
                    await child.wait()
                file.seek(0)
                self.meter.exported(parse(file.read()))

    async def charge(self) -> None:
        if (due := self.meter.take()) != NO_USAGE:
            entry = self._desk.conversation.add(ExternalUsageCharged(due, self.meter.reported))
            await self._desk.host.record(entry, usage=due, model=self.model)

    async def _pass_on(self, news: News) -> bool:
        with contextlib.suppress(trio.BrokenResourceError):
            if self._turn:  # Outside a turn come only the updates with which it replays a loaded session.
                await self._turn.send(news)
                return True
        return False

    async def _told(self, method: str, params: Json) -> None:
        match method, params:
            case "session/update", {"update": dict(update), "sessionId": session} if session == self.id:
                update = gemini.update(update) if self._row.dialect else update
                if self._turn and update.get("sessionUpdate") == "usage_update":
                    self.meter.update(update)
                await self._pass_on(update)
            case "_claude/sdkMessage", {"message": {"message": dict(message)}} if self._turn:
                self.meter.request(message)

    async def _asked(self, method: str, params: Json) -> Json:
        match method, params:
            case "session/request_permission", {"toolCall": dict(call), "options": list(options)}:
                call = gemini.tool_call(call) if self._row.dialect else call
                if await self._pass_on(request := Permission(call, options)):
                    await request.settled.wait()
                chosen = {"outcome": "selected", "optionId": request.chosen}
                return {"outcome": chosen if request.chosen else {"outcome": "cancelled"}}
        return await no_methods(method, params)
