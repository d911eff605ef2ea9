"""An external agent's process, and the JSON-RPC connection to it."""

import contextlib
import math
import re
import subprocess
from collections.abc import AsyncIterator

import trio

from atomic.agent.concurrency import open_background_nursery
from atomic.agent.external.launch import Launch
from atomic.agent.external.vendors.base import Vendor
from atomic.sandbox.confinement import Sandbox
from atomic.system.groups import GRACE, read_until
from atomic.system.jsonrpc import REFUSED, Disconnected, Handler, Lines, Peer, RpcError
from atomic.system.processes import CannotStart, Processes
from atomic.values.errors import AtomicError, BlockCode, Blocked, StageFailed
from atomic.values.records import Json, dump
from atomic.values.secrets import error_text

_STDERR_SHOWN = 4000
"""How many characters from the end of its error output go into a failure's message."""
_SETUP_SECONDS = 120.0
"""How long it gets to answer any request other than a prompt."""
_SIGNS_OF_BLOCK: dict[BlockCode, str] = {
    "auth_required": r"\b401\b|authenticat|unauthori[sz]ed|not logged in|invalid.{0,3}api.key|api.key not valid",
    "quota_exceeded": r"\b402\b|quota|usage limit|credit balance|hit your .{0,20}limit",
    "rate_limited": r"\b429\b|rate.limit",
}
"""These are the words of model providers. They are shared, because most agents can use several providers."""


def failure(vendor: Vendor, text: str, number: int | None = None) -> AtomicError:
    """Return what an agent's error means for the run: `Blocked` if a person can remove the cause, or `StageFailed`.

    `number` is the error's JSON-RPC code, if it has one.
    """
    text = error_text(text.strip())
    code = next((code for code, signs in _SIGNS_OF_BLOCK.items() if re.search(signs, text, re.IGNORECASE)), None)
    if code == "auth_required" or (code is None and number == REFUSED):
        message = f"The agent {vendor.name} needs a login: {text}\n{vendor.login_advice()}"
        return Blocked("auth_required", message, backend=vendor.name)
    if code:
        return Blocked(code, f"The agent {vendor.name} has reached a limit: {text}")
    return StageFailed(f"The agent {vendor.name} failed: {text}", "agent_failed")


class AgentProgram:
    """A running agent, to which requests can be sent. Whatever goes wrong with it becomes an error of the stage."""

    def __init__(
        self, vendor: Vendor, sandbox: Sandbox, process: trio.Process, on_request: Handler, on_notification: Handler
    ) -> None:
        assert process.stdin
        assert process.stdout
        self.peer = Peer(Lines(trio.StapledStream(process.stdin, process.stdout)), on_request, on_notification)
        self._vendor = vendor
        self._sandbox = sandbox
        self._process = process
        self._stderr = b""
        self._exited = trio.Event()
        self._connection = trio.CancelScope()

    async def call(self, method: str, params: Json, *, unlimited: bool = False) -> dict[str, Json]:
        """Send a request, and return its result. Raises `StageFailed` or `Blocked`.

        With `unlimited`, the agent may take any time, and the caller must notice if it hangs.
        """
        seconds = math.inf if unlimited else min(_SETUP_SECONDS, self._vendor.settings.idle_timeout)
        try:
            with trio.move_on_after(seconds):
                result = await self.peer.call(method, params)
                return result if isinstance(result, dict) else {}
        except RpcError as error:
            data = "" if error.data is None else dump(error.data).decode()
            raise failure(self._vendor, f"{error} {data}", error.number) from None
        except Disconnected:
            with trio.move_on_after(GRACE):
                await self._exited.wait()
            status = self._process.returncode
            what_it_did = "closed its output" if status is None else f"exited with status {status}"
            raise self._failure_with_stderr(what_it_did, "agent_died") from None
        raise self.hung(seconds)

    def hung(self, seconds: float) -> StageFailed:
        """Return the error for an agent that has been silent for this long."""
        return self._failure_with_stderr(f"said nothing for {seconds:g} seconds", "agent_hung")

    def _failure_with_stderr(self, what_it_did: str, code: str) -> StageFailed:
        stderr = error_text(self._stderr.decode(errors="replace").strip())[-_STDERR_SHOWN:]
        if self._sandbox.program and (notes := self._sandbox.explain(stderr, exit_code=1)):
            stderr += f"\n{notes}Its own folders and hosts belong in agents.{self._vendor.name}.state and .hosts."
        return StageFailed(f"The agent {self._vendor.name} {what_it_did}.\n{stderr}".strip(), code)

    async def serve(self) -> None:
        """Read the agent's messages until the connection ends."""
        with self._connection:
            await self.peer.run()

    async def watch(self) -> None:
        """Keep the end of its error output, and end the connection when it exits, even if a child holds the pipes."""

        async def keep(chunk: bytes) -> None:
            self._stderr = (self._stderr + chunk)[-2 * _STDERR_SHOWN :]

        await read_until(self._process.wait, {self._process.stderr: keep})
        self._exited.set()
        self._connection.deadline = trio.current_time() + GRACE


@contextlib.asynccontextmanager
async def open_program(
    processes: Processes, vendor: Vendor, launch: Launch, on_request: Handler, on_notification: Handler
) -> AsyncIterator[AgentProgram]:
    """Start an agent's program. Leaving the block ends it, with its whole process group."""
    pipe = subprocess.PIPE
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(launch.sandbox.aclose)
        proxy_nursery = await stack.enter_async_context(open_background_nursery())
        argv, env = await launch.confined(processes, proxy_nursery, launch.argv)
        try:
            process = await stack.enter_async_context(
                processes.open(argv, cwd=launch.cwd, env=env, stdin=pipe, stdout=pipe, stderr=pipe)
            )
        except CannotStart as error:
            raise StageFailed(f"The agent {vendor.name} did not start. {error}", "agent_missing") from None
        program = AgentProgram(vendor, launch.sandbox, process, on_request, on_notification)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(program.serve)
            nursery.start_soon(program.watch)
            yield program
            nursery.cancel_scope.cancel()
