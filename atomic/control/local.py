"""Serves the requests that other processes send to this one, over its private socket or through the journal's inbox."""

import trio

from atomic.control.rpc import Connection
from atomic.control.runtime import Runtime
from atomic.control.table import Operation, find_operation
from atomic.system.jsonrpc import Lines, error_json
from atomic.values.records import Json, dump, load, to_json


async def serve_connection(runtime: Runtime, stream: trio.SocketStream) -> None:
    """Serve the table of operations on one connection, until it closes."""

    def runtime_for(_operation: Operation, meta: Json) -> Runtime:
        if not isinstance(meta, dict):
            meta = {}
        return runtime.acting_as(str(meta.get("actor", "program")), forwarded=bool(meta.get("forwarded")))

    async with stream:
        await Connection(Lines(stream), runtime_for).serve()


async def serve_inbox_request(runtime: Runtime, body: bytes) -> bytes:
    """Carry out a request from the inbox, and return the reply."""
    try:
        request = load(body)
        operation = find_operation(request["operation"])
        sender = runtime.acting_as(request["actor"], forwarded=True)
        result = await operation(sender, **operation.arguments(request["request"]))
        return dump({"result": to_json(result)})
    except Exception as error:
        return dump({"error": error_json(error)})
