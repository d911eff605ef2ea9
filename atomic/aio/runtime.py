"""The runtime for asyncio programs. Each of its methods is called across the bridge."""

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
from atomic.control.presenter import HumanInput, dialog_of
from atomic.control.runtime import Runtime
from atomic.control.table import OPERATIONS
from atomic.control.views import PendingInput, RunView


def on_asyncio(human: HumanInput | None) -> HumanInput | None:
    """Return an adapter for Trio's thread that calls this one on the program's asyncio loop."""

    async def ask(request: PendingInput) -> object:
        assert human is not None
        method = dialog_of(human, request)
        if method is None:
            return None
        reply = method(request)
        return await reply if inspect.isawaitable(reply) else reply

    return None if human is None else tool(ask)


class BridgedRuntime:
    """A `Runtime` for asyncio, with its async methods and its subscriptions."""

    def __init__(self, bridge: Bridge, runtime: Runtime) -> None:
        self.bridge = bridge
        self.runtime = runtime

    def bind_human_input(self, human_input: HumanInput | None) -> None:
        """Put open questions to this adapter from now on. It is called on the program's loop."""
        self.bridge.soon(lambda: self.runtime.bind_human_input(on_asyncio(human_input)))

    def acting_as(self, actor: str, **options: Any) -> "BridgedRuntime":
        """Return the same runtime for another caller, as `Runtime.acting_as` does."""
        return BridgedRuntime(self.bridge, self.runtime.acting_as(actor, **options))

    def __getattr__(self, name: str) -> Any:
        method = getattr(self.runtime, name)
        bridge = self.bridge

        async def call(*args: Any, **kwargs: Any) -> Any:
            return await bridge.call(functools.partial(method, *args, **kwargs))

        @contextlib.asynccontextmanager
        async def subscribe(*args: Any, **kwargs: Any) -> AsyncIterator["BridgedChannel"]:
            async with bridge.enter(functools.partial(method, *args, **kwargs)) as channel:
                yield BridgedChannel(bridge, channel)

        if inspect.iscoroutinefunction(method):
            return functools.wraps(method)(call)
        if name in OPERATIONS and OPERATIONS[name].streams:
            return functools.wraps(method)(subscribe)
        raise AttributeError(f"The runtime's {name!r} can be used only from Trio.")


class BridgedChannel:
    """A Trio channel that asyncio code reads, with `receive` or `async for`."""

    def __init__(self, bridge: Bridge, channel: trio.abc.ReceiveChannel[Any]) -> None:
        self._bridge = bridge
        self._channel = channel

    async def receive(self) -> Any:
        """Wait for the next item, and return it. Raises `trio.EndOfChannel` if there will be none."""
        return await self._bridge.call(self._channel.receive)

    def __aiter__(self) -> "BridgedChannel":
        return self

    async def __anext__(self) -> Any:
        return await self._bridge.call(self._channel.__anext__)


@contextlib.asynccontextmanager
async def open_runtime(*, human_input: HumanInput | None = None, **options: Any) -> AsyncIterator[Runtime]:
    """Open a runtime from asyncio, for the length of an `async with` block.

    It runs on Trio in a thread of its own, so a workflow never holds up the caller's loop. It has the operations and
    subscriptions of `atomic.Runtime`, and raises the same errors. Leaving the block, by cancellation too, releases its
    runs for another process to continue. A call after that raises `WorkflowRunControlUnavailableError`.

    Args:
        human_input: Answers the questions of runs. It is called on the caller's loop.
        **options: The other options of `atomic.open_runtime`.
    """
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
    """Run a workflow from asyncio until it ends or can go no further alone.

    If the caller is cancelled, the run is released for another process to continue.

    Args:
        workflow: The workflow, or its name or file.
        inputs: Its inputs, by name.
        human_input: Answers its questions. It is called on the caller's loop.
        **options: The other options of `atomic.run`.

    Returns:
        The run as it then stands. A run that failed is returned too, with its `error`.

    Raises:
        WorkflowNotFound: There is no such workflow.
        InvalidInput: The inputs do not fit it.
    """
    async with open_bridge() as bridge:
        return await bridge.call(lambda: on_trio.run(workflow, inputs, human_input=on_asyncio(human_input), **options))
