"""Hands a run to a process that outlives the terminal. Run as a program, this module is that process."""

import gc
import os
import sys
from collections.abc import Sequence
from typing import Any

import click
import trio

from atomic.actors.requests import Outcome
from atomic.cli import output
from atomic.control.runtime import Runtime
from atomic.control.table import OPERATIONS
from atomic.system.folders import run_folder
from atomic.system.jsonrpc import REFUSED, RpcError, error_json
from atomic.values.errors import AtomicError, InvalidInput, WorkflowRunControlError
from atomic.values.records import Json, dump, from_json, load, to_json


async def detach(runtime: Runtime, run_id: str, options: dict[str, Any], packages: Sequence[str] = ()) -> Outcome:
    """Returns once that process has resumed the run, for the runtime's actor. `options` are those of `resume`."""
    host = runtime.host
    if host.store.address == ":memory:":
        raise InvalidInput("A run in a journal in memory cannot be detached.")
    request = OPERATIONS["resume"].request(run_id, **options)
    run_folder(run_id).mkdir(0o700, parents=True, exist_ok=True)
    with open(os.open(run_folder(run_id) / "output.log", os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "r+b") as log:
        start = log.seek(0, os.SEEK_END)
        with trio.CancelScope(shield=True):
            done = await trio.run_process(
                [sys.executable, "-P", "-m", __name__, run_id],
                stdin=dump({"actor": runtime.caller.actor, "request": request, "packages": list(packages)}),
                capture_stdout=True,
                stderr=log,
                check=False,
                cwd=host.cwd,
                env=os.environ | {"ATOMIC_WORKFLOW_JOURNAL_PATH": host.store.address},  # Out of sight of `ps`.
                start_new_session=True,
            )
        log.seek(start)
        reply: Json = load(done.stdout) if done.stdout else {"printed": log.read().decode(errors="replace").strip()}
    if "result" in reply:
        return from_json(reply["result"], Outcome)
    state, owner = await host.state_of(run_id)
    if not options and (owner or state.final):
        return Outcome("resume", run_id, "noop", "A worker took the run from the queue first.", state.status)
    if error := reply.get("error"):
        raise RpcError(REFUSED, error["message"], error).typed()
    raise WorkflowRunControlError(reply["printed"], run_id)


def _main() -> None:
    """Some clients kill every descendant of their MCP server, so the run's process is an orphan."""
    from atomic.cli.foreground import foreground

    job = load(sys.stdin.buffer.read())
    replies, answered = os.pipe()
    if os.fork():
        os.close(answered)
        with open(replies, "rb") as pipe:
            os.write(1, pipe.readline())
        os._exit(0)
    os.setsid()
    gc.freeze()
    os.close(replies)
    os.dup2(2, 1)
    request, unanswered = OPERATIONS["resume"].arguments(job["request"]), [answered]

    def reply(data: Json) -> None:
        if unanswered:
            with open(unanswered.pop(), "wb") as pipe:
                pipe.write(dump(data) + b"\n")

    async def launch(runtime: Runtime) -> str:
        outcome = await runtime.acting_as(job["actor"]).resume(**request)
        reply({"result": to_json(outcome)})
        return outcome.run_id

    with click.Context(click.Command("resume")) as context:
        context.meta["packages"] = job["packages"]
        try:
            foreground(launch, True, request.get("cwd"))
        except AtomicError as error:
            reply({"error": error_json(error)})
            sys.exit(output.fail(error))


if __name__ == "__main__":
    _main()
