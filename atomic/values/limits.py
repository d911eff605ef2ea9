"""Bounds on what a workflow hands to the engine."""

import gc
import itertools
from collections.abc import Iterable
from typing import Any, TypeVar

from atomic.values.errors import InvalidInput, NotStorable
from atomic.values.records import Json, dump

LARGEST_VALUE = 256 * 2**20
DEEPEST_VALUE = 200
"""Well inside Python's recursion limit, so that what one caller could store, any other can read."""
LONGEST_NAME = 4096
MOST_BRANCHES = 1_000_000
_SIZED = frozenset({str, list, dict})

T = TypeVar("T")


def too_large() -> NotStorable:
    return NotStorable(f"A value may have {LARGEST_VALUE >> 20} MiB as JSON, and this has more. Pass a file's path.")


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
    size = 0
    for _ in range(DEEPEST_VALUE + 1):
        met |= (kinds := set(map(type, level)))
        if kinds.isdisjoint(_SIZED):
            return met
        if not kinds <= _SIZED:
            level = [item for item in level if type(item) in _SIZED]
        if (size := size + sum(map(len, level))) > LARGEST_VALUE:
            raise too_large()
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
