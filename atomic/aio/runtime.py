"""The runtime's own methods, each called across the bridge."""

import contextlib
import functools
import inspect
from collections.abc import AsyncIterator, Mapping
from typing import Any, cast

import trio

from atomic.aio.bridge import Bridge, open_bridge
from atomic.aio.tools import tool
from atomic.authoring.definition import Workflow
from atomic.control import opening as on_trio
from atomic.control.presenter import HumanInput
from atomic.control.runtime import Runtime
from atomic.control.table import OPERATIONS
from atomic.control.views import PendingInput, RunView


def on_asyncio(human: HumanInput | None) -> HumanInput | None:
    async def ask(request: PendingInput) -> object:
        method = human if callable(human) else getattr(human, request.kind, None)
        reply = method(request) if method else None
        return await reply if inspect.isawaitable(reply) else reply

    return None if human is None else tool(ask)


class BridgedRuntime:
    def __init__(self, bridge: Bridge, runtime: Runtime) -> None:
        self.bridge, self.runtime = bridge, runtime

    def bind_human_input(self, human_input: HumanInput | None) -> None:
        self.bridge.soon(lambda: self.runtime.bind_human_input(on_asyncio(human_input)))

    def acting_as(self, actor: str, **options: Any) -> "BridgedRuntime":
        return BridgedRuntime(self.bridge, self.runtime.acting_as(actor, **options))

    def __getattr__(self, name: str) -> Any:
        method, bridge = getattr(self.runtime, name), self.bridge

        async def call(*args: Any, **kwargs: Any) -> Any:
            return await bridge.call(functools.partial(method, *args, **kwargs))

        @contextlib.asynccontextmanager
        async def subscribe(*args: Any, **kwargs: Any) -> AsyncIterator["Items"]:
            async with bridge.enter(functools.partial(method, *args, **kwargs)) as channel:
                yield Items(bridge, channel)

        if inspect.iscoroutinefunction(method):
            return functools.wraps(method)(call)
        if name in OPERATIONS and OPERATIONS[name].streams:
            return functools.wraps(method)(subscribe)
        raise AttributeError(f"The runtime's {name!r} can be used only from Trio.")


class Items:
    def __init__(self, bridge: Bridge, channel: trio.abc.ReceiveChannel[Any]) -> None:
        self._bridge, self._channel = bridge, channel

    async def receive(self) -> Any:
        return await self._bridge.call(self._channel.receive)

    def __aiter__(self) -> "Items":
        return self

    async def __anext__(self) -> Any:
        return await self._bridge.call(self._channel.__anext__)


@contextlib.asynccontextmanager
async def open_runtime(*, human_input: HumanInput | None = None, **options: Any) -> AsyncIterator[Runtime]:
    """`atomic.open_runtime`, with the same options and methods. `human_input` is called on the caller's loop."""
    opening = functools.partial(on_trio.open_runtime, human_input=on_asyncio(human_input), **options)
    async with open_bridge() as bridge, bridge.enter(opening) as runtime:
        yield cast(Runtime, BridgedRuntime(bridge, runtime))


async def run(
    workflow: Workflow[Any] | str,
    inputs: Mapping[str, object] | None = None,
    *,
    human_input: HumanInput | None = None,
    **options: Any,
) -> RunView:
    """`atomic.run`. If the caller is cancelled, the run is released for another process to continue."""
    async with open_bridge() as bridge:
        return await bridge.call(lambda: on_trio.run(workflow, inputs, human_input=on_asyncio(human_input), **options))
