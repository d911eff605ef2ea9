"""Hands a run to a process that outlives the terminal. Run as a program, this module is that process."""

import gc
import os
import sys
from collections.abc import Sequence
from typing import Any

import click
import trio

from atomic.actors.requests import RequestOutcome
from atomic.cli import output
from atomic.cli.foreground import foreground
from atomic.control.runtime import Runtime
from atomic.control.table import OPERATIONS
from atomic.system.folders import run_folder
from atomic.system.jsonrpc import REFUSED, RpcError, error_json
from atomic.values.errors import AtomicError, InvalidInput, WorkflowRunControlError
from atomic.values.records import Json, dump, from_json, load, to_json


async def detach(
    runtime: Runtime, run_id: str, options: dict[str, Any], packages: Sequence[str] = ()
) -> RequestOutcome:
    """Resume a run in a new process, for the runtime's caller, and return once that process has it.

    `run_id` is the whole id, and `options` are those of `resume`. Raises what `resume` raised in the new process.
    """
    if runtime.journal_address == ":memory:":
        raise InvalidInput("A run in a journal in memory cannot be detached.")
    request = OPERATIONS["resume"].request(run_id, **options)
    job = {"actor": runtime.caller.actor, "request": request, "packages": list(packages)}
    reply = await _start_process(runtime, run_id, job)
    if "result" in reply:
        return from_json(reply["result"], RequestOutcome)
    standing = await runtime.get_standing(run_id)
    if not options and (standing.has_owner or standing.is_final):
        return RequestOutcome("resume", run_id, "noop", "A worker took the run from the queue first.", standing.status)
    if error := reply.get("error"):
        raise RpcError(REFUSED, error["message"], error).typed()
    raise WorkflowRunControlError(reply["printed"], run_id)


async def _start_process(runtime: Runtime, run_id: str, job: Json) -> Json:
    """Give the job to a new process. Return its `result` or `error`, or what it `printed` if it gave neither."""
    folder = run_folder(run_id)
    folder.mkdir(0o700, parents=True, exist_ok=True)
    with open(os.open(folder / "output.log", os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "r+b") as log:
        start = log.seek(0, os.SEEK_END)
        with trio.CancelScope(shield=True):
            done = await trio.run_process(
                [sys.executable, "-P", "-m", __name__, run_id],
                stdin=dump(job),
                capture_stdout=True,
                stderr=log,
                check=False,
                cwd=runtime.cwd,
                env=os.environ | {"ATOMIC_WORKFLOW_JOURNAL_PATH": runtime.journal_address},  # Out of sight of `ps`.
                start_new_session=True,
            )
        if done.stdout:
            return load(done.stdout)
        log.seek(start)
        return {"printed": log.read().decode(errors="replace").strip()}


def _become_orphan() -> int:
    """Go on in a child, and return the descriptor for its reply. The parent prints that one line, and exits.

    Some clients kill every descendant of their MCP server, and an orphan is no longer one.
    """
    reading_end, writing_end = os.pipe()
    if os.fork():
        os.close(writing_end)
        with open(reading_end, "rb") as pipe:
            os.write(1, pipe.readline())
        os._exit(0)
    os.setsid()
    os.close(reading_end)
    os.dup2(2, 1)
    return writing_end


def _main() -> None:
    job = load(sys.stdin.buffer.read())
    reply_descriptor = _become_orphan()
    gc.freeze()
    request = OPERATIONS["resume"].arguments(job["request"])
    has_replied = False

    def reply(data: Json) -> None:
        nonlocal has_replied
        if not has_replied:
            has_replied = True
            with open(reply_descriptor, "wb") as pipe:
                pipe.write(dump(data) + b"\n")

    async def launch(runtime: Runtime) -> str:
        outcome = await runtime.acting_as(job["actor"]).resume(**request)
        reply({"result": to_json(outcome)})
        return outcome.run_id

    with click.Context(click.Command("resume")) as context:
        context.meta["packages"] = job["packages"]
        try:
            foreground(launch, wait_for_input=True, cwd=request.get("cwd"))
        except AtomicError as error:
            reply({"error": error_json(error)})
            sys.exit(output.fail(error))


if __name__ == "__main__":
    _main()
