"""Bounds on what a workflow hands to the engine."""

import gc
import itertools
from collections.abc import Iterable
from typing import Any, TypeVar

from atomic.values.errors import InvalidInput, NotStorable
from atomic.values.records import Json, dump
from atomic.values.sizes import expands_past

LARGEST_VALUE = 256 * 2**20
DEEPEST_VALUE = 200
"""Well inside Python's recursion limit, so that what one caller could store, any other can read."""
LONGEST_NAME = 4096
MOST_BRANCHES = 1_000_000
_SIZED = frozenset({str, list, dict})
_WIDE_LEVEL, _LARGE_OUTLINE = 2**19, 2**24
"""Past this many items on a level, or this size, a value may owe its size to parts that it repeats."""

T = TypeVar("T")


class TooLarge(NotStorable):
    """A value is refused for its size, so no other way of writing it is worth trying."""


def too_large() -> TooLarge:
    return TooLarge(f"A value may have {LARGEST_VALUE >> 20} MiB as JSON, and this has more. Pass a file's path.")


def check_expansion(value: object, skip: object = None) -> None:
    """Raise `NotStorable` if writing out the parts that a value repeats would make it too large.

    Call this before any walk that visits a part as often as it occurs. `skip` is an object that the walk leaves out.
    """
    if expands_past(value, LARGEST_VALUE, skip=skip):
        raise too_large()


def storable(data: Json) -> Json:
    """The same data, unless it is too large or too deep for the journal."""
    try:
        size = len(dump(data))
    except ValueError as error:  # An integer of more digits than Python will write.
        raise NotStorable(f"The value cannot be stored: {error}") from None
    if size > LARGEST_VALUE:
        raise too_large()
    if size > 2 * DEEPEST_VALUE:
        check_outline(data)
    return data


def check_outline(value: object) -> set[type]:
    """Refuses, without a copy, a value whose lists, dicts and texts alone are too large or too deep.

    Returns the types that it met.
    """
    level: list[Any] = [value]
    met: set[type] = set()
    size, measured = 0, False
    for _ in range(DEEPEST_VALUE + 1):
        met |= (kinds := set(map(type, level)))
        if kinds.isdisjoint(_SIZED):
            return met
        if not kinds <= _SIZED:
            level = [item for item in level if type(item) in _SIZED]
        if (size := size + sum(map(len, level))) > LARGEST_VALUE:
            raise too_large()
        if not measured and (len(level) > _WIDE_LEVEL or size > _LARGE_OUTLINE):
            check_expansion(value)
            measured = True
        # In C, it finds the items of a whole level, and every key that is not exactly a `str`.
        if not (level := gc.get_referents(*level)):
            return met
    raise NotStorable(f"A value may be nested {DEEPEST_VALUE} deep, and this is deeper, or contains itself.")


def name_too_long(name: str) -> InvalidInput:
    return InvalidInput(f"A step's name may have {LONGEST_NAME:,} characters, and {name[:40]!r}… has {len(name):,}.")


def branches_of(items: Iterable[T]) -> list[T]:
    """Stops reading an endless iterator."""
    listed = list(itertools.islice(items, MOST_BRANCHES + 1))
    if len(listed) > MOST_BRANCHES:
        raise InvalidInput(f"A map may have {MOST_BRANCHES:,} items. Give each branch several, or use `atomic batch`.")
    return listed
