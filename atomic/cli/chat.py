"""`atomic` with no command: the app, one printed answer, or a chat for another program."""

import functools
import os
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click
import trio

from atomic.actors.core import unwrapped
from atomic.cli import output
from atomic.cli.derived import shared_options, users_runtime, with_runtime
from atomic.cli.signals import stop_signals
from atomic.cli.viewing import open_app
from atomic.control.runtime import Runtime
from atomic.system.jsonrpc import Lines
from atomic.values import limits
from atomic.values.errors import InvalidInput
from atomic.values.records import to_json
from atomic.values.terminal import one_line

if TYPE_CHECKING:
    from atomic.sessions.library import Library

T = TypeVar("T")


def start(
    text: str | None,
    mode: str | None,
    latest: bool,
    pick: bool,
    session: str | None,
    no_session: bool,
    model: str | None,
    tools: str | None,
    images: Sequence[str],
) -> None:
    """Open the app on a terminal, serve `--mode rpc`, or else print the answer to one prompt."""
    if latest + pick + no_session + (session is not None) > 1:
        raise InvalidInput("Give only one of --continue, --resume, --session and --no-session.")
    options: dict[str, Any] = {"latest": latest, "resume": session, "model": model}
    options["storage"] = "memory" if no_session else None
    options["tools"] = None if tools is None else tools.replace(",", " ").split()
    interactive = text is None and mode is None and os.isatty(0) and os.isatty(1)
    if images and (interactive or mode == "rpc"):
        raise InvalidInput("--image goes with -p.")
    if interactive:
        given = {key: value for key, value in options.items() if value not in (None, False)}
        open_app(session=given, pick_session=pick)
        return
    if pick:
        raise InvalidInput("--resume needs the terminal app. Use --session with an id from `atomic sessions`.")
    if mode == "rpc":
        if text is not None:
            raise InvalidInput("--mode rpc takes its prompts as requests, and not from -p.")
        replies = os.dup(1)
        output.reserve_stdout()
        sys.exit(trio.run(_until_signal, functools.partial(_serve, replies, options)))
    prompt = "\n\n".join(part for part in (text or "", _piped()) if part.strip())
    if not prompt and not images:
        raise InvalidInput('There is no prompt. Give one with -p "TEXT" or on standard input, or see `atomic --help`.')
    if mode == "json":
        output.reserve_stdout()
    from atomic.cli.chat_printing import print_answer  # The app's first frame comes before the agent loads.

    sys.exit(trio.run(_until_signal, functools.partial(print_answer, prompt, images, mode == "json", options)))


def _piped() -> str:
    """Return the text on standard input, unless that is a terminal."""
    if sys.stdin is None or os.isatty(0):
        return ""
    data = sys.stdin.buffer.read(limits.STANDARD_INPUT_BYTES + 1)
    if len(data) > limits.STANDARD_INPUT_BYTES:
        raise InvalidInput(
            f"Standard input is over {limits.STANDARD_INPUT_BYTES // 2**20} MiB. Save it, and name the file instead."
        )
    if b"\0" in data:
        raise InvalidInput("Standard input is binary or UTF-16. Give UTF-8 text, or attach an image with --image.")
    return data.decode("utf-8-sig", "replace")


async def _until_signal(work: Callable[[Runtime], Awaitable[int]]) -> int:
    """Do the work on the user's runtime, and return the exit status. A signal stops it, and keeps the conversation."""
    status = 0

    async def watch() -> None:
        nonlocal status
        status = 128 + await anext(signals)
        nursery.cancel_scope.cancel()

    with unwrapped(), trio.open_signal_receiver(*stop_signals()) as signals:
        async with users_runtime() as runtime, trio.open_nursery() as nursery:
            nursery.start_soon(watch)
            status = await work(runtime)
            nursery.cancel_scope.cancel()
    return status


async def _serve(replies: int, options: dict[str, Any], runtime: Runtime) -> int:
    from atomic.serve.rpc_mode import serve

    async with trio.StapledStream(trio.lowlevel.FdStream(replies), trio.lowlevel.FdStream(os.dup(0))) as stream:
        await serve(runtime, Lines(stream), options)
    return 0


def _with_library(work: "Callable[[Library], Awaitable[T]]") -> T:
    return with_runtime(lambda runtime: work(runtime.session_library()))


@click.group(invoke_without_command=True, params=shared_options())
@click.pass_context
def sessions(ctx: click.Context) -> None:
    """List the project's chat sessions, the latest used first."""
    if ctx.invoked_subcommand is None:
        infos = _with_library(lambda library: library.list())
        rows = []
        for info in infos:
            last_used = time.strftime("%Y-%m-%d %H:%M", time.localtime(info.updated_at))
            rows.append(f"{info.id[:8]}  {last_used}  {one_line(info.title, 80)}")
        output.result("\n".join(rows) or "This project has no sessions.", to_json(infos))


@sessions.command(params=shared_options())
@click.argument("session")
@click.argument("file")
def export(session: str, file: str) -> None:
    """Write a session to a new JSON Lines file."""
    path = _with_library(lambda library: library.export(session, file))
    output.result(str(path), {"path": str(path)})


@sessions.command("import", params=shared_options())
@click.argument("file")
def import_(file: str) -> None:
    """Store an exported session, and print its new id."""
    new = _with_library(lambda library: library.import_(file))
    output.result(new, {"id": new})


@sessions.command(params=shared_options())
@click.argument("session")
def fork(session: str) -> None:
    """Copy a session, and print the copy's id."""
    forked = _with_library(lambda library: library.fork(session))
    output.result(forked.id, to_json(forked))


@sessions.command(params=shared_options())
@click.argument("session")
def delete(session: str) -> None:
    """Remove a session that is not open. Its runs stay."""
    _with_library(lambda library: library.delete(session))
    output.result("Deleted.", {"deleted": True})
