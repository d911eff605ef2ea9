"""Carries out the requests that other processes send to this one, over its socket or through the journal's inbox."""

from collections.abc import Callable

import trio

from atomic.control.caller import Caller
from atomic.control.rpc import RpcConnection, Served
from atomic.control.table import Operation, find_operation
from atomic.system.jsonrpc import Lines, error_json
from atomic.values.records import Json, dump, load, to_json

RuntimeFor = Callable[[Caller], Served]
"""Gives the object whose methods are the operations, acting for one caller."""


async def serve_connection(runtime_for: RuntimeFor, stream: trio.SocketStream) -> None:
    """Serve the table of operations on one connection, until it closes."""

    def runtime_for_request(_operation: Operation, meta: Json) -> Served:
        if not isinstance(meta, dict):
            meta = {}
        return runtime_for(Caller(str(meta.get("actor", "program")), forwarded=bool(meta.get("forwarded"))))

    async with stream:
        await RpcConnection(Lines(stream), runtime_for_request).serve()


async def serve_inbox_request(runtime_for: RuntimeFor, body: bytes) -> bytes:
    """Carry out a request from the inbox, and return the reply."""
    try:
        request = load(body)
        operation = find_operation(request["operation"])
        runtime = runtime_for(Caller(request["actor"], forwarded=True))
        result = await operation(runtime, **operation.arguments(request["request"]))
        return dump({"result": to_json(result)})
    except Exception as error:
        return dump({"error": error_json(error)})
