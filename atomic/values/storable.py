"""Checks that what a workflow hands to the engine is within the limits."""

import gc
import itertools
from collections.abc import Iterable
from typing import Any, TypeVar

from atomic.values import limits
from atomic.values.errors import InvalidInput, NotStorable
from atomic.values.records import Json, dump
from atomic.values.sizes import expands_past

_SIZED = frozenset({str, list, dict})
# Past this many items on a level, or this size, a value may owe its size to parts that it repeats.
_WIDE_LEVEL = 2**19
_LARGE_OUTLINE = 2**24

T = TypeVar("T")


class TooLarge(NotStorable):
    """A value is refused for its size, so no other way of writing it is worth trying."""


def too_large() -> TooLarge:
    """Return the error for a value over the size limit."""
    return TooLarge(f"A value may have {limits.VALUE_BYTES >> 20} MiB as JSON, and this has more. Pass a file's path.")


def check_expansion(value: object, skip: object = None) -> None:
    """Raise `NotStorable` if writing out the parts that a value repeats would make it too large.

    Call this before any walk that visits a part as often as it occurs. `skip` is an object that the walk leaves out.
    """
    if expands_past(value, limits.VALUE_BYTES, skip=skip):
        raise too_large()


def storable(data: Json) -> Json:
    """Return the same data, or raise `NotStorable` if it is too large or too deep for the journal."""
    try:
        size = len(dump(data))
    except ValueError as error:  # An integer of more digits than Python will write.
        raise NotStorable(f"The value cannot be stored: {error}") from None
    if size > limits.VALUE_BYTES:
        raise too_large()
    if size > 2 * limits.VALUE_DEPTH:  # Each level takes two brackets, so anything shorter cannot be too deep.
        check_outline(data)
    return data


def check_outline(value: object) -> set[type]:
    """Raise `NotStorable` if a value's lists, dicts and texts alone are too large or too deep. It makes no copy.

    Return the types that were met on the way.
    """
    level: list[Any] = [value]
    met: set[type] = set()
    size = 0
    measured = False
    for _ in range(limits.VALUE_DEPTH + 1):
        kinds = set(map(type, level))
        met |= kinds
        if kinds.isdisjoint(_SIZED):
            return met
        if not kinds <= _SIZED:
            level = [item for item in level if type(item) in _SIZED]
        size += sum(map(len, level))
        if size > limits.VALUE_BYTES:
            raise too_large()
        if not measured and (len(level) > _WIDE_LEVEL or size > _LARGE_OUTLINE):
            check_expansion(value)
            measured = True
        # In C, it finds the items of a whole level, and every key that is not exactly a `str`.
        level = gc.get_referents(*level)
        if not level:
            return met
    raise NotStorable(f"A value may be nested {limits.VALUE_DEPTH} deep, and this is deeper, or contains itself.")


def name_too_long(name: str) -> InvalidInput:
    """Return the error for a step's name that is over the limit."""
    return InvalidInput(
        f"A step's name may have {limits.STEP_NAME_CHARACTERS:,} characters, and {name[:40]!r}… has {len(name):,}."
    )


def branches_of(items: Iterable[T]) -> list[T]:
    """Return the items of a map as a list, or raise `InvalidInput` if there are too many. They may be endless."""
    listed = list(itertools.islice(items, limits.MAP_ITEMS + 1))
    if len(listed) > limits.MAP_ITEMS:
        raise InvalidInput(
            f"A map may have {limits.MAP_ITEMS:,} items. Give each branch several, or use `atomic batch`."
        )
    return listed
