"""Sets that iterate in the same order in every process, so that a loop over a step's result can be replayed.

An ordinary set of strings does not, because each process hashes strings with a seed of its own.
"""

from collections.abc import Callable, Iterator
from typing import Any

# The operators and the methods that return a new set.
_OPERATORS = ("__and__", "__or__", "__sub__", "__xor__", "__rand__", "__ror__", "__rsub__", "__rxor__")
_METHODS = ("copy", "union", "intersection", "difference", "symmetric_difference")


class _SortedIteration:
    """Makes a set type iterate in the order of its items' `repr`, and so every set that is derived from one."""

    def __init_subclass__(cls) -> None:
        builtin = cls.__bases__[-1]
        for name in _OPERATORS + _METHODS:
            setattr(cls, name, _returning(cls, getattr(builtin, name)))

    def __iter__(self) -> Iterator[Any]:
        return iter(sorted(super().__iter__(), key=repr))  # type: ignore[misc]

    def __repr__(self) -> str:
        items = ", ".join(map(repr, self))
        if isinstance(self, set):
            return f"{{{items}}}" if items else "set()"
        return f"frozenset({{{items}}})" if items else "frozenset()"


def _returning(kind: type, method: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a built-in set's method so that its result has the type `kind`."""

    def derive(*sets: Any) -> Any:
        result = method(*sets)
        return result if result is NotImplemented else kind(result)

    return derive


class SteadySet(_SortedIteration, set[Any]):
    """A `set` that iterates in the same order in every process."""


class SteadyFrozenSet(_SortedIteration, frozenset[Any]):
    """A `frozenset` that iterates in the same order in every process."""
