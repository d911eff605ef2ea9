"""An agent's process, and the JSON-RPC connection to it."""

import contextlib
import math
import re
import subprocess
from collections.abc import AsyncIterator
from pathlib import Path

import trio

from atomic.agent.external.launch import Launch
from atomic.agent.external.table import Row
from atomic.system.groups import GRACE, read_until
from atomic.system.jsonrpc import REFUSED, Disconnected, Handler, Lines, Peer, RpcError
from atomic.system.processes import CannotStart, Processes
from atomic.values.errors import AtomicError, BlockCode, Blocked, StageFailed
from atomic.values.records import Json, dump
from atomic.values.secrets import error_text

_KEPT = 4000
_STARTING = 120.0
_BLOCKS: dict[BlockCode, str] = {
    "auth_required": r"\b401\b|authenticat|unauthori[sz]ed|not logged in|invalid.{0,3}api.key|api.key not valid",
    "quota_exceeded": r"\b402\b|quota|usage limit|credit balance|hit your .{0,20}limit",
    "rate_limited": r"\b429\b|rate.limit",
}


def failure(row: Row, text: str, number: int | None = None) -> AtomicError:
    """What an agent's error means for the run."""
    text = error_text(text.strip())
    code = next((code for code, signs in _BLOCKS.items() if re.search(signs, text, re.IGNORECASE)), None)
    if code == "auth_required" or (number == REFUSED and not code):
        fix = f"Log in with: {row.login}" if row.login else "Log in to it in its own way."
        return Blocked("auth_required", f"The agent {row.name} needs a login: {text}\n{fix}")
    if code:
        return Blocked(code, f"The agent {row.name} has reached a limit: {text}")
    return StageFailed(f"The agent {row.name} failed: {text}", "agent_failed")


class Program:
    def __init__(self, row: Row, process: trio.Process, on_request: Handler, on_notice: Handler) -> None:
        assert process.stdin
        assert process.stdout
        self._row, self._process = row, process
        self.peer = Peer(Lines(trio.StapledStream(process.stdin, process.stdout)), on_request, on_notice)
        self._errors = b""
        self._exited = trio.Event()

    async def call(self, method: str, params: Json, *, patient: bool = False) -> dict[str, Json]:
        """Raises `StageFailed` or `Blocked`."""
        seconds = math.inf if patient else min(_STARTING, self._row.idle_timeout)
        try:
            with trio.move_on_after(seconds):
                return result if isinstance(result := await self.peer.call(method, params), dict) else {}
        except RpcError as error:
            data = "" if error.data is None else dump(error.data).decode()
            raise failure(self._row, f"{error} {data}", error.number) from None
        except Disconnected:
            with trio.move_on_after(GRACE):
                await self._exited.wait()
            status = self._process.returncode
            raise self._ended("closed its output" if status is None else f"exited with status {status}") from None
        raise self.hung(seconds)

    def hung(self, seconds: float) -> StageFailed:
        return self._ended(f"said nothing for {seconds:g} seconds", "agent_hung")

    def _ended(self, how: str, code: str = "agent_died") -> StageFailed:
        errors = error_text(self._errors.decode(errors="replace").strip())[-_KEPT:]
        return StageFailed(f"The agent {self._row.name} {how}.\n{errors}".strip(), code)

    async def watch(self, connection: trio.CancelScope) -> None:
        """Ends the connection when the process exits, even if a child of it keeps the pipes open."""

        async def keep(chunk: bytes) -> None:
            self._errors = (self._errors + chunk)[-2 * _KEPT :]

        await read_until(self._process.wait, {self._process.stderr: keep})
        self._exited.set()
        connection.deadline = trio.current_time() + GRACE


@contextlib.asynccontextmanager
async def open_program(
    processes: Processes, row: Row, launch: Launch, cwd: Path, on_request: Handler, on_notice: Handler
) -> AsyncIterator[Program]:
    async def serve() -> None:
        with connection:
            await program.peer.run()

    pipe, connection = subprocess.PIPE, trio.CancelScope()
    async with contextlib.AsyncExitStack() as stack:
        try:
            opening = processes.open(launch.argv, cwd=cwd, env=launch.env, stdin=pipe, stdout=pipe, stderr=pipe)
            program = Program(row, await stack.enter_async_context(opening), on_request, on_notice)
        except CannotStart as error:
            raise StageFailed(f"The agent {row.name} did not start. {error}", "agent_missing") from None
        nursery = await stack.enter_async_context(trio.open_nursery())
        nursery.start_soon(serve)
        nursery.start_soon(program.watch, connection)
        yield program
        nursery.cancel_scope.cancel()
