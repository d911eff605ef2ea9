"""A chat with the agent over HTTP. Each answer streams as server-sent events, and the journal keeps the conversation.

SERVICE_TOKEN=… uvicorn fastapi_chat:app
"""

import asyncio
import json
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, Header, HTTPException
from fastapi.responses import StreamingResponse

import atomic

TOOLS = ["read", "grep", "find", "ls"]


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    app.state.authorization = f"Bearer {os.environ['SERVICE_TOKEN']}".encode()
    async with atomic.aio.open_runtime() as app.state.runtime:
        yield


def authorize(authorization: Annotated[str, Header()] = "") -> None:
    if not secrets.compare_digest(authorization.encode(), app.state.authorization):
        raise HTTPException(401)


app = FastAPI(lifespan=lifespan, dependencies=[Depends(authorize)])


def sse(name: str, data: object) -> str:
    return f"event: {name}\ndata: {json.dumps(data)}\n\n"


async def answer(text: str, session_id: str | None) -> AsyncIterator[str]:
    """A client that hangs up cancels this, which closes the session and so stops the turn."""
    try:
        async with atomic.aio.open_session(app.state.runtime, resume=session_id, tools=TOOLS) as session:
            yield sse("session", session.id)
            events: asyncio.Queue[Any] = asyncio.Queue()
            session.subscribe(events.put_nowait)
            turn = asyncio.create_task(session.prompt(text))
            turn.add_done_callback(lambda _: events.put_nowait(None))
            while event := await events.get():
                if event.tag == "delta" and event.kind == "text":
                    yield sse("text", event.text)
                elif event.tag == "retrying":
                    yield sse("discard", event.reason)
            await turn
    except atomic.AtomicError as error:
        yield sse("error", str(error))
    else:
        yield sse("end", None)


@app.post("/chat")
async def chat(text: Annotated[str, Body()], session: Annotated[str | None, Body()] = None) -> StreamingResponse:
    return StreamingResponse(answer(text, session), media_type="text/event-stream")
