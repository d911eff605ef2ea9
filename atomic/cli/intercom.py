"""The command `atomic send`, which sends a message or asks a question on Intercom."""

import sys
from pathlib import Path

import click

from atomic.cli import output
from atomic.cli.derived import parse_seconds, shared_options, with_runtime
from atomic.cli.stage_socket import call_stage, in_stage
from atomic.control.runtime import Runtime
from atomic.journal.events import Attachment
from atomic.values import limits
from atomic.values.errors import InvalidInput
from atomic.values.records import Json, load, to_json


def _text(data: bytes, source: str) -> str:
    if len(data) > limits.MESSAGE_BYTES:
        raise InvalidInput(
            f"{source} is larger than a message's {limits.MESSAGE_BYTES // 1024} KiB. Send a file's path instead."
        )
    try:
        return data.decode("utf-8-sig")
    except UnicodeError:
        raise InvalidInput(f"{source} is not UTF-8 text. Send a file's path instead.") from None


def _attachment(path: Path) -> Attachment:
    with path.open("rb") as file:
        return {"name": path.name, "content": _text(file.read(limits.MESSAGE_BYTES + 1), str(path))}


@click.command(params=shared_options())
@click.argument("target")
@click.argument("text", nargs=-1, required=True)
@click.option("--ask", is_flag=True, help="Wait for the reply, and print it.")
@click.option("--timeout", type=parse_seconds, default="10m", metavar="TIME", help="How long --ask waits: 90, 10m, 2h.")
@click.option("--attach", multiple=True, type=click.Path(True, dir_okay=False, path_type=Path), help="A text file.")
@click.option("--id", "message_id", help="Sending the same id again delivers nothing new.")
def send(
    target: str, text: tuple[str, ...], ask: bool, timeout: float, attach: tuple[Path, ...], message_id: str | None
) -> None:
    """Send a message to workflow:RUN/STAGE (with * or **), a session or group:NAME. A TEXT of - is standard input."""
    if text == ("-",):
        message = _text(sys.stdin.buffer.read(limits.MESSAGE_BYTES + 1), "The input")
    else:
        message = " ".join(text)
    files = [_attachment(path) for path in attach]

    async def work(runtime: Runtime) -> Json:
        if not ask:
            return to_json(await runtime.send(target, message, attachments=files, message_id=message_id))
        return await runtime.ask(target, message, timeout=timeout, attachments=files, message_id=message_id)

    if in_stage():
        if message_id:
            raise InvalidInput("--id does not work in a stage's shell.")
        action = "ask" if ask else "send"
        reply = call_stage("intercom", action=action, to=target, message=message, attachments=files, timeout=timeout)
        result = {"message": reply} if ask else load(reply)
    else:
        result = with_runtime(work)
    output.result(result["message"], result)
