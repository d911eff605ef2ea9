"""What the context's async methods return: an object that notices when it is not awaited or entered.

Python only warns of a coroutine that is never awaited. It also counts one as true, so that a question would approve.
"""

import functools
import inspect
import sys
import types
from collections.abc import Callable, Coroutine, Generator
from typing import Any, NoReturn, TypeVar, cast

from atomic.actors.calls import Calls, CallSite
from atomic.values.errors import InvalidDefinition

Method = TypeVar("Method", bound=Callable[..., Any])


class _PendingCall:
    """A call that has been made, and does nothing until it is started."""

    __slots__ = ("_calls", "_inner", "_site", "_started")

    def __init__(self, inner: Any, calls: Calls, site: CallSite) -> None:
        self._inner = inner
        self._calls = calls
        self._site = site
        self._started = False
        calls.add(site)

    def _start(self) -> None:
        self._started = True
        self._calls.unstarted.pop(self._site, None)

    def _lose(self) -> None:
        """Tell the run that this call will never be started, unless it already has been."""
        self._calls.lose(self._site)

    def _used_as_result(self, *_operands: object) -> NoReturn:
        self._lose()  # The run then fails even if the body catches the error.
        raise InvalidDefinition(self._site.mistake())

    __bool__ = __iter__ = __getitem__ = __contains__ = __str__ = __format__ = _used_as_result

    def __eq__(self, other: object) -> bool:
        if isinstance(other, _PendingCall) or self._site not in self._calls.unstarted:
            return self is other
        self._used_as_result()

    __hash__ = object.__hash__

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(self._site.mistake())

    def __repr__(self) -> str:
        return f"<a call of {self._site.method}>"

    def __del__(self) -> None:
        if not self._started:
            self._lose()


class PendingStep(_PendingCall, Coroutine[Any, Any, Any]):
    """Stands for a method's coroutine wherever one is accepted, such as in `nursery.start_soon`."""

    __slots__ = ()

    def __await__(self) -> Generator[Any, Any, Any]:
        self._start()
        try:
            return (yield from _delegate(self._inner))
        except BaseException:
            self._calls.excuse_branch()
            raise

    def send(self, value: Any) -> Any:
        self._start()
        return self._inner.send(value)

    def throw(self, *error: Any) -> Any:
        self._start()
        return self._inner.throw(*error)

    def close(self) -> None:
        """Give the call up on purpose."""
        self._start()
        self._inner.close()

    def _lose(self) -> None:
        super()._lose()
        if inspect.getcoroutinestate(self._inner) == inspect.CORO_CREATED:
            self._inner.close()  # Python's own warning would only repeat the run's error.


@types.coroutine
def _delegate(coroutine: Any) -> Generator[Any, Any, Any]:
    """Unlike `coroutine.__await__()`, this lets Trio walk a task's frames, which replay does to see where it waits."""
    return (yield from coroutine)


class PendingBlock(_PendingCall):
    """Stands for a method's async context manager."""

    __slots__ = ()

    async def __aenter__(self) -> Any:
        self._start()
        return await self._inner.__aenter__()

    async def __aexit__(self, kind: type[BaseException] | None, *error: object) -> Any:
        if kind is not None:
            self._calls.excuse_branch()
        return await self._inner.__aexit__(kind, *error)

    def __await__(self) -> NoReturn:
        self._used_as_result()

    __enter__ = __exit__ = _PendingCall._used_as_result


_OWNERS = {"Context": "ctx", "Gates": "ctx.ui", "GitCalls": "ctx.git", "PullRequest": "pull", "Stage": "stage"}
"""How authors spell the object that has each class's methods."""


def _tracked(method: Method, keyword: str, pending: type[_PendingCall]) -> Method:
    name = f"{_OWNERS[method.__qualname__.partition('.')[0]]}.{method.__name__}"

    @functools.wraps(method)
    def call(self: Any, /, *args: Any, **options: Any) -> _PendingCall:
        caller = sys._getframe(1)
        site = CallSite(name, keyword, caller.f_code, caller.f_lasti)
        return pending(method(self, *args, **options), self._calls, site)

    return cast(Method, call)


def must_be_awaited(method: Method) -> Method:
    """Make the run fail if a call of this async method is never awaited."""
    return _tracked(method, "await", PendingStep)


def must_be_entered(method: Method) -> Method:
    """Make the run fail if the block that this method returns is never entered."""
    return _tracked(method, "async with", PendingBlock)
