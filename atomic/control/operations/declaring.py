"""The decorators that put a function in the table of operations, and the parameters that many operations share."""

import functools
import inspect
import typing
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Annotated, Any, Concatenate, ParamSpec, TypeVar

import trio

from atomic.control.caller import Caller
from atomic.control.host import Elsewhere, Host
from atomic.control.table import OPERATIONS, Operation
from atomic.values.budget import Budget
from atomic.values.records import Json

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Awaitable[Any]])

RunId = Annotated[str, "The run's id, its first 8 characters, or its key"]
OptionalRunId = Annotated[str | None, "The run's id, its first 8 characters, or its key"]
StageId = Annotated[str, "A stage's or a tool node's name or id"]
WorkflowName = Annotated[str, "A workflow's name, file.py, file.py:name or plan.toml"]
Inputs = Annotated[dict[str, Json] | None, "The workflow's inputs, by name"]
ModelName = Annotated[str | None, "The model of stages that name none"]
AgentName = Annotated[str | None, "The external agent of stages that name none"]
Label = Annotated[str | None, "What to call the run in lists"]
LaunchKey = Annotated[str | None, "Makes the launch idempotent: the same key gives the same run"]
Queue = Annotated[bool, "Leave it pending, for a worker or `resume`"]
RestoreFiles = Annotated[bool, "Work on the files as the run had them at that point"]
Caps = Annotated[Budget | None, "Caps for the whole run. Pass only what the user asked for"]

_METHODS: dict[object, Callable[..., Any]] = {}
"""The table and `Runtime` share each method, because working out its signature takes time at start-up."""


def as_method(function: Callable[Concatenate[Host, Caller, P], T]) -> Callable[Concatenate[Any, P], T]:
    """Turn a function of the host and the caller into a method of an object that has `host` and `caller`."""
    if function in _METHODS:
        return _METHODS[function]

    def plain(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return function(self.host, self.caller, *args, **kwargs)

    async def awaiting(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return await plain(self, *args, **kwargs)

    method: Any = functools.wraps(function)(awaiting if inspect.iscoroutinefunction(function) else plain)
    signature = inspect.signature(function)
    host, _caller, *parameters = signature.parameters.values()
    method.__signature__ = signature.replace(parameters=[host.replace(name="self", annotation=host.empty), *parameters])
    _METHODS[function] = method
    return _METHODS[function]


class _LazyMethod:
    """Holds a method's place in a class until someone looks it up, and then puts the real method there."""

    def __init__(self, find: Callable[[], Callable[..., Any]]) -> None:
        self._find = find

    def __set_name__(self, owner: type, name: str) -> None:
        self._owner = owner
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> object:
        method = as_method(self._find())
        setattr(self._owner, self._name, method)
        return method.__get__(instance, owner)


def lazy_method(find: Callable[[], Callable[Concatenate[Host, Caller, P], T]]) -> Callable[Concatenate[Any, P], T]:
    """Do what `as_method` does, but call `find` for the function only when the method is first looked up."""
    return typing.cast(Callable[..., T], _LazyMethod(find))


def operation(name: str | None = None, *, mutates: bool = False, internal: bool = False) -> Callable[[F], F]:
    """Declare an operation, under `name` or else the function's own name.

    If the function raises `Elsewhere`, the call is sent to the process that has the run. It is tried here again if
    that process has let the run go.
    """

    def declare(function: F) -> F:
        @functools.wraps(function)
        async def routed(host: Host, caller: Caller, /, *args: Any, **kwargs: Any) -> Any:
            host.check_open()
            began = trio.current_time()
            while True:
                try:
                    return await function(host, caller, *args, **kwargs)
                except Elsewhere as elsewhere:
                    from atomic.control.forwarding import forward

                    request = declared.request(*args, **kwargs)
                    reply = await forward(host, caller, declared, request, elsewhere, began)
                    if reply is not None:
                        return declared.reply(reply.result)

        declared = Operation(name or function.__name__, as_method(routed), mutates, internal=internal)
        OPERATIONS[declared.name] = declared
        return typing.cast(F, routed)

    return declare


def subscription(
    function: Callable[Concatenate[Host, Caller, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate[Host, Caller, P], AbstractAsyncContextManager[trio.abc.ReceiveChannel[T]]]:
    """Declare an operation with many replies, which is used as `async with runtime.observe() as frames`."""
    OPERATIONS[function.__name__] = Operation(function.__name__, as_method(function), streams=True)
    return trio.as_safe_channel(function)
