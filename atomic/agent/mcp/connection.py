"""One connection to an MCP server, which the stages of a runtime share and which restarts within a budget."""

import collections
import contextlib
import logging
import math
import weakref
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import TypeVar

import attrs
import trio
from mcp import Client
from mcp.client.oauth import AuthorizationRequiredError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from atomic.agent.mcp.config import Server
from atomic.agent.mcp.transports import over_http, over_stdio
from atomic.agent.services import Services
from atomic.values.errors import AtomicError, Blocked, StageFailed
from atomic.values.reasons import reason
from atomic.values.secrets import error_text

T = TypeVar("T")

FAILURES_A_MINUTE = 3
IDLE_SECONDS = 60
"""How long a connection waits for the next stage."""

logging.getLogger("mcp").addHandler(logging.NullHandler())  # Or Python prints its tracebacks over the terminal app.
_pools: "weakref.WeakKeyDictionary[Services, dict[str, Connection]]" = weakref.WeakKeyDictionary()


@attrs.define
class _Life:
    """The time from one start of a server to its end."""

    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    started: trio.Event = attrs.Factory(trio.Event)
    """Also set when it fails to start."""
    ended: trio.Event = attrs.Factory(trio.Event)
    client: Client | None = None
    cause: BaseException = attrs.Factory(lambda: AtomicError("The connection closed."))


class Connection:
    def __init__(self, services: Services, server: Server) -> None:
        self.server = server
        self._services = weakref.proxy(services)
        self._life: _Life | None = None
        self._users = 0
        self._failures = collections.deque([-math.inf] * FAILURES_A_MINUTE, FAILURES_A_MINUTE)

    @classmethod
    def shared(cls, services: Services, server: Server, cwd: Path) -> "Connection":
        """A server that is told the stage's folder runs once for each folder."""
        server = server.expanded(cwd)
        return _pools.setdefault(services, {}).setdefault(repr(server), cls(services, server))

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        self._count(+1)
        try:
            yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        self._users += change
        if self._life:
            self._life.scope.deadline = math.inf if self._users else trio.current_time() + IDLE_SECONDS

    async def request(self, send: Callable[[Client], Awaitable[T]], *, repeatable: bool, first: bool = True) -> T:
        """Starts the server if need be. What may have had an effect is sent again only if it is `repeatable`.

        Raises `Blocked` for a missing login, and `StageFailed` for anything else.
        """
        life = self._living()
        await life.started.wait()
        if not life.client:
            raise self._explained(life.cause, "did not start")
        try:
            return await send(life.client)
        except (ConnectionClosedError, SessionNotFoundError) as error:
            unsent = isinstance(error, SessionNotFoundError)
            with trio.move_on_after(0 if unsent else 2):  # It is ending, and will then know why.
                await life.ended.wait()
            life.scope.cancel()
            if not (first and (unsent or repeatable)):
                raise self._explained(life.cause, "was lost, so the outcome of the call is unknown") from None
        except Exception as error:
            raise self._explained(error, "failed") from None
        return await self.request(send, repeatable=repeatable, first=False)

    def _living(self) -> _Life:
        if self._life and not (self._life.ended.is_set() or self._life.scope.cancel_called):
            return self._life
        if self._life and (wait := self._failures[0] + 60 - trio.current_time()) > 0:
            raise self._explained(self._life.cause, f"keeps failing, and is not tried again for {wait:.0f} seconds")
        self._life = _Life()
        self._services.nursery.start_soon(self._serve, self._life, name=f"mcp {self.server.name}")
        return self._life

    async def _serve(self, life: _Life) -> None:
        try:
            with life.scope, trio.move_on_after(self.server.startup_timeout) as startup:
                server = self.server
                link = over_http(server) if server.url else over_stdio(self._services.processes, server)
                async with Client(link, cache=None, validate_tool_results=False) as life.client:
                    startup.deadline = math.inf
                    life.started.set()
                    await trio.sleep_forever()
            if startup.cancelled_caught:  # One such wait uses the whole budget, or every stage would sit through it.
                life.cause = AtomicError(f"No answer in {self.server.startup_timeout:g} seconds (startupTimeout).")
                self._failures.extend([trio.current_time()] * FAILURES_A_MINUTE)
        except Exception as error:
            life.cause = _root(error)
            if not isinstance(life.cause, AuthorizationRequiredError):
                self._failures.append(trio.current_time())
        finally:
            life.started.set()
            life.ended.set()

    def _explained(self, cause: BaseException, happened: str) -> AtomicError:
        name = self.server.name
        if isinstance(cause, AuthorizationRequiredError):
            return Blocked("auth_required", f"MCP server {name!r} needs a login. Run: atomic mcp-login {name}")
        return StageFailed(error_text(f"MCP server {name!r} {happened}: {reason(cause)}"))


def _root(error: BaseException) -> BaseException:
    """The error that says most, of the nested groups that the MCP library raises."""
    if not isinstance(error, BaseExceptionGroup):
        return error
    return min(map(_root, error.exceptions), key=lambda each: isinstance(each, ConnectionClosedError))
