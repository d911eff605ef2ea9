"""Refunds that wait for approval by HTTP, and outlive the service's process.

SERVICE_TOKEN=… uvicorn fastapi_service:app
"""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse

import atomic
from atomic import Context, workflow


async def pay(order: str, cents: int) -> str:
    """Your asyncio client goes here. With this key, a payment provider ignores a call that a crash repeats."""
    await asyncio.sleep(0)
    return f"{order}:{cents}:{atomic.current_step().idempotency_key}"


@workflow
async def refund(ctx: Context, order: str, cents: int) -> str:
    if not await ctx.ui.confirm(f"Refund {cents} cents for order {order}?"):
        ctx.exit("cancelled", reason="The refund was declined.")
    return await ctx.tool("pay", atomic.aio.tool(pay), order, cents, retries=3)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    app.state.authorization = f"Bearer {os.environ['SERVICE_TOKEN']}".encode()
    # As a worker, it adopts what the last deployment left, and wakes a waiting run when its answer comes.
    async with atomic.aio.open_runtime(workflows=[refund], worker=True) as app.state.runtime:
        yield


def authorize(authorization: Annotated[str, Header()] = "") -> None:
    if not secrets.compare_digest(authorization.encode(), app.state.authorization):
        raise HTTPException(401)


app = FastAPI(lifespan=lifespan, dependencies=[Depends(authorize)])


@app.exception_handler(atomic.AtomicError)
async def explain(_request: Request, error: atomic.AtomicError) -> JSONResponse:
    status = 404 if isinstance(error, atomic.WorkflowRunNotFoundError) else 409
    return JSONResponse({"code": error.code, "message": str(error)}, status)


@app.put("/refunds/{order}", status_code=202)
async def request_refund(order: str, cents: Annotated[int, Body(embed=True, gt=0)]) -> dict[str, str]:
    """The key makes this safe to repeat, and finds the run again with no table of our own."""
    return {"runId": await app.state.runtime.start(refund, {"order": order, "cents": cents}, key=f"refund:{order}")}


@app.get("/refunds/{order}")
async def show_refund(order: str) -> dict[str, object]:
    run = await app.state.runtime.get_run(f"refund:{order}")
    return {"status": run.status, "questions": [each.message for each in run.awaiting_input], "receipt": run.result}


@app.post("/refunds/{order}/approval", status_code=204)
async def decide(order: str, approved: Annotated[bool, Body(embed=True)]) -> None:
    await app.state.runtime.answer(f"refund:{order}", approved)
