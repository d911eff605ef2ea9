"""Sets that iterate alike in every process, so that a loop over a step's result replays. A set of texts does not."""

from collections.abc import Callable, Iterator
from typing import Any

_DERIVING = ("and", "or", "sub", "xor", "rand", "ror", "rsub", "rxor")
_NAMED = ("copy", "union", "intersection", "difference", "symmetric_difference")


class _Steady:
    def __init_subclass__(cls) -> None:
        for name in (*(f"__{each}__" for each in _DERIVING), *_NAMED):
            setattr(cls, name, _keeping(cls, getattr(cls.__bases__[-1], name)))

    def __iter__(self) -> Iterator[Any]:
        return iter(sorted(super().__iter__(), key=repr))  # type: ignore[misc]

    def __repr__(self) -> str:
        items = ", ".join(map(repr, self))
        if isinstance(self, set):
            return f"{{{items}}}" if items else "set()"
        return f"frozenset({{{items}}})" if items else "frozenset()"


def _keeping(kind: type, method: Callable[..., Any]) -> Callable[..., Any]:
    def derive(*sets: Any) -> Any:
        result = method(*sets)
        return result if result is NotImplemented else kind(result)

    return derive


class SteadySet(_Steady, set[Any]):
    pass


class SteadyFrozenSet(_Steady, frozenset[Any]):
    pass
