"""What a stage is given while its agent is open: a mailbox, the `intercom` tool, and a socket for its shell."""

import contextlib
import functools
import os
import socket
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import trio

from atomic.actors.mailbox import StageMail
from atomic.agent.protocol import AgentOptions
from atomic.agent.toolbox import is_wanted
from atomic.agent.tools.function import function_tool
from atomic.agent.tools.protocol import Call, Tool, ToolError
from atomic.intercom.mailbox import Mailbox
from atomic.journal import mail
from atomic.journal.events import Posted
from atomic.system.jsonrpc import METHOD_NOT_FOUND, Lines, Peer, RpcError
from atomic.system.sockets import STAGE_SOCKET, accept_forever, private_folder
from atomic.values import limits
from atomic.values.errors import AtomicError, InvalidInput
from atomic.values.records import Json

if TYPE_CHECKING:
    from atomic.intercom.exchange import Exchange


@contextlib.asynccontextmanager
async def equip(
    exchange: "Exchange", share: StageMail, options: AgentOptions
) -> AsyncIterator[tuple[AgentOptions, Mailbox]]:
    """A stage without the tool still hears messages. It only cannot write any."""

    async def answered(question: Posted) -> None:
        share.receipt(question.key, answered=True)

    state, services = share.state, exchange.host.services
    address = mail.address_of(state, share.node)
    mailbox = Mailbox(
        exchange, address, [share.group], answered, state.created.session, state.run_id, keep_in_journal=share.keep
    )
    commands = {name: function_tool(function, name=name) for name, function in options.commands.items()}
    if is_wanted("intercom", options, services):
        options = attrs.evolve(options, host_tools=[*options.host_tools, mailbox.tool], child_mailbox=mailbox.child)
        commands["intercom"] = mailbox.tool
    if not (options.agent or is_wanted("bash", options, services)):
        yield options, mailbox
        return
    with _listening(commands, exchange.host.supervisor.start) as path:
        env, readable = {**options.env, STAGE_SOCKET: str(path)}, [*options.readable, path]
        yield attrs.evolve(options, env=env, readable=readable), mailbox


@contextlib.contextmanager
def _listening(commands: Mapping[str, Tool], start: Callable[[Any], None]) -> Iterator[Path]:
    """It costs one descriptor and one sleeping task."""

    async def serve(stream: trio.SocketStream) -> None:
        async with stream:
            await Peer(Lines(stream, limits.STAGE_SOCKET_REQUEST_BYTES), functools.partial(_perform, commands)).run()

    async def accept() -> None:
        with scope:
            await accept_forever(listener, serve)

    path, scope = private_folder() / f"{os.urandom(12).hex()}.stage", trio.CancelScope()
    listening = socket.socket(socket.AF_UNIX)
    listening.bind(str(path))
    listening.listen()
    listener = trio.SocketListener(trio.socket.from_stdlib_socket(listening))
    start(accept)
    try:
        yield path
    finally:
        scope.cancel()
        path.unlink(missing_ok=True)


async def _perform(commands: Mapping[str, Tool], method: str, params: Json) -> str:
    if method not in commands:
        offered = ", ".join("send" if name == "intercom" else name for name in commands) or "none"
        raise RpcError(METHOD_NOT_FOUND, f"This stage cannot use {method!r}. Its commands: {offered}.")
    if not isinstance(params, dict):
        raise InvalidInput(f"{method} takes a JSON object.")
    try:
        output = await commands[method](Call(method, params))
    except ToolError as error:
        raise AtomicError(str(error)) from None
    if output.is_error:
        raise AtomicError(output.text)
    return output.text
