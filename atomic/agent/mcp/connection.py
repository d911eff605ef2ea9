"""A connection to an MCP server: a supervised service, which the stages of a runtime share."""

import contextlib
import logging
import math
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

import attrs
import trio
from mcp import Client
from mcp.client.oauth import AuthorizationRequiredError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from atomic.actors.core.supervisor import RestartBudget, run_service
from atomic.agent.mcp.config import Server
from atomic.agent.mcp.oauth import remember_missing_scopes
from atomic.agent.mcp.transports import over_http, over_stdio
from atomic.system.processes import Processes
from atomic.values.errors import AtomicError, Blocked, StageFailed
from atomic.values.reasons import reason
from atomic.values.secrets import error_text

T = TypeVar("T")

FAILURES_A_MINUTE = 3
"""A server that fails this often is left alone for a minute."""
IDLE_SECONDS = 60
"""How long a server that no stage uses is kept for the next one."""

_BUDGET = RestartBudget(restarts=FAILURES_A_MINUTE - 1, seconds=60, first_delay=0)

logging.getLogger("mcp").addHandler(logging.NullHandler())  # Or Python prints its tracebacks over the terminal app.

_connections: dict[tuple[trio.Nursery, str], "McpConnection"] = {}
"""The connections of every open runtime, by the runtime's nursery and the server's definition."""


@attrs.frozen
class Connector:
    """Gives the connections of one runtime, which run in `nursery`."""

    nursery: trio.Nursery
    processes: Processes
    diagnose: Callable[[str, str], None]

    def connection_to(self, server: Server) -> "McpConnection":
        """Return the runtime's one connection to a server, whose definition must have been expanded."""
        key = (self.nursery, repr(server))
        if key not in _connections:
            connection = McpConnection(server, self.processes, self.diagnose)

            async def run() -> None:
                try:
                    await connection.run()
                finally:
                    del _connections[key]

            self.nursery.start_soon(run, name=f"mcp {server.name}")
            _connections[key] = connection
        return _connections[key]


@attrs.define
class _Attempt:
    """One start of a server, and what followed until it stopped."""

    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    """Cancelling it stops the server."""
    started: trio.Event = attrs.Factory(trio.Event)
    """Set when the server is ready, or has failed to start."""
    ended: trio.Event = attrs.Factory(trio.Event)
    client: Client | None = None
    """It stays `None` if the server fails to start."""
    cause: BaseException = attrs.Factory(lambda: AtomicError("The connection closed."))
    """Why it ended."""

    @property
    def is_over(self) -> bool:
        return self.ended.is_set() or self.scope.cancel_called


class McpConnection:
    """Starts a server when a request needs it, and again after it has stopped, unless it keeps failing."""

    def __init__(self, server: Server, processes: Processes, diagnose: Callable[[str, str], None]) -> None:
        self.server = server
        self._processes = processes
        self._diagnose = diagnose
        self._wanted, self._to_start = trio.open_memory_channel[_Attempt](math.inf)
        self._attempt: _Attempt | None = None
        self._users = 0
        self._refused_until = -math.inf

    async def run(self) -> None:
        """Run the server whenever it is wanted, until this is cancelled. No failure of the server is raised here."""
        while True:
            # Failures are reported in MCP's terms, and without secrets, by `request` and `_run_attempt`.
            await run_service(self.server.name, self._run_attempts, lambda _name, _message: None, _BUDGET)
            self._refuse_for_a_while()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keep the server from being stopped as idle while the block lasts."""
        self._count_users(+1)
        try:
            yield
        finally:
            self._count_users(-1)

    async def request(self, send: Callable[[Client], Awaitable[T]], *, repeatable: bool) -> T:
        """Start the server if need be, and return what `send` gets from it.

        If the connection is lost, the request is sent once more, provided that it is `repeatable` or that the server
        certainly did not act on it.

        Raises:
            Blocked: The server needs a login.
            StageFailed: Anything else went wrong.
        """
        may_retry = True
        while True:
            attempt = self._current_attempt()
            await attempt.started.wait()
            if not attempt.client:
                raise self._error(attempt.cause, "did not start")
            try:
                return await send(attempt.client)
            except SessionNotFoundError:
                safe_to_repeat = True
            except ConnectionClosedError:
                safe_to_repeat = repeatable
                with trio.move_on_after(2):  # The attempt is ending, and will then know why.
                    await attempt.ended.wait()
            except Exception as error:
                raise self._error(error, "failed") from None
            attempt.scope.cancel()
            if not (may_retry and safe_to_repeat):
                raise self._error(attempt.cause, "was lost, so the outcome of the call is unknown")
            may_retry = False

    def _count_users(self, change: int) -> None:
        self._users += change
        if self._attempt:
            self._attempt.scope.deadline = math.inf if self._users else trio.current_time() + IDLE_SECONDS

    def _refuse_for_a_while(self) -> None:
        self._refused_until = trio.current_time() + _BUDGET.seconds

    def _current_attempt(self) -> _Attempt:
        if self._attempt:
            if not self._attempt.is_over:
                return self._attempt
            wait = self._refused_until - trio.current_time()
            if wait > 0:
                raise self._error(self._attempt.cause, f"keeps failing, and is not tried again for {wait:.0f} seconds")
        self._attempt = _Attempt()
        self._wanted.send_nowait(self._attempt)
        return self._attempt

    async def _run_attempts(self) -> None:
        async for attempt in self._to_start:
            await self._run_attempt(attempt)

    async def _run_attempt(self, attempt: _Attempt) -> None:
        """Run the server until it is stopped. A failure that counts against the budget is raised."""
        server = self.server
        try:
            with attempt.scope, trio.move_on_after(server.startup_timeout) as startup:
                transport = over_http(server) if server.url else over_stdio(self._processes, server)
                async with Client(transport, cache=None, validate_tool_results=False) as client:
                    startup.deadline = math.inf
                    attempt.client = client
                    attempt.started.set()
                    await trio.sleep_forever()
            if startup.cancelled_caught:
                attempt.cause = AtomicError(f"No answer in {server.startup_timeout:g} seconds (startupTimeout).")
                self._refuse_for_a_while()  # Otherwise every stage would sit through the same wait.
        except Exception as error:
            attempt.cause = _root_cause(error)
            if isinstance(attempt.cause, AuthorizationRequiredError):
                return  # The user may log in at any moment.
            if attempt.client:  # It may have had no request in progress to report it.
                self._diagnose("mcp.json", str(self._error(attempt.cause, "stopped")))
            raise
        finally:
            attempt.started.set()
            attempt.ended.set()

    def _error(self, cause: BaseException, what_happened: str) -> AtomicError:
        name = self.server.name
        if isinstance(cause, AuthorizationRequiredError):
            scopes = remember_missing_scopes(self.server, cause)
            needed = f"a login that grants {' '.join(scopes)!r}" if scopes else "a login"
            message = f"MCP server {name!r} needs {needed}. Run: atomic mcp-login {name}"
            return Blocked("auth_required", message, backend=name)
        return StageFailed(error_text(f"MCP server {name!r} {what_happened}: {reason(cause)}"))


def _root_cause(error: BaseException) -> BaseException:
    """Return the first error in the MCP library's nested groups that says more than that the connection closed."""
    if not isinstance(error, BaseExceptionGroup):
        return error
    causes = [_root_cause(each) for each in error.exceptions]
    return next((cause for cause in causes if not isinstance(cause, ConnectionClosedError)), causes[0])
