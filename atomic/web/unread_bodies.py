"""Tells a client that its connection ends, when its request is answered before its body has been read.

The server drops such a connection if the body has yet to arrive. A client or a proxy that was not told would send its
next request there, and lose it.
"""

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class CloseAfterUnreadBody:
    """Middleware that adds `Connection: close` to such a response. HTTP/2 neither needs nor allows that."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        has_body = "transfer-encoding" in headers or headers.get("content-length", "0") != "0"
        is_unread = has_body and scope["http_version"] == "1.1"

        async def receive_and_note() -> Message:
            nonlocal is_unread
            message = await receive()
            is_unread = is_unread and message.get("more_body", False)
            return message

        async def send_and_tell(message: Message) -> None:
            if is_unread and message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Connection"] = "close"
            await send(message)

        await self._app(scope, receive_and_note, send_and_tell)
