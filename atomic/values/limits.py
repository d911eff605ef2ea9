"""Bounds on what a workflow hands to the engine."""

import gc
import itertools
from collections.abc import Iterable
from typing import TypeVar

from atomic.values.errors import InvalidInput, NotStorable
from atomic.values.records import Json, dump

LARGEST_VALUE = 256 * 2**20
DEEPEST_VALUE = 200
"""Well inside Python's recursion limit, so that what one caller could store, any other can read."""
LONGEST_NAME = 4096
MOST_BRANCHES = 1_000_000

T = TypeVar("T")


def storable(data: Json) -> Json:
    """The same data, unless it is too large or too deep for the journal."""
    try:
        size = len(dump(data))
    except ValueError as error:  # An integer of more digits than Python will write.
        raise NotStorable(f"The value cannot be stored: {error}") from None
    if size > LARGEST_VALUE:
        raise NotStorable(
            f"A value may have {LARGEST_VALUE >> 20} MiB as JSON, and this has {size >> 20}. Pass a file's path."
        )
    if size > 2 * DEEPEST_VALUE and _is_too_deep(data):
        raise NotStorable(f"A value may be nested {DEEPEST_VALUE} deep, and this is deeper.")
    return data


def _is_too_deep(data: Json) -> bool:
    """`get_referents` finds the items of a whole level's lists and dicts in C."""
    level, depth = [data], 0
    while (level := gc.get_referents(*level)) and depth < DEEPEST_VALUE:
        depth += 1
    return bool(level)


def name_too_long(name: str) -> InvalidInput:
    return InvalidInput(f"A step's name may have {LONGEST_NAME:,} characters, and {name[:40]!r}… has {len(name):,}.")


def branches_of(items: Iterable[T]) -> list[T]:
    """Stops reading an endless iterator."""
    listed = list(itertools.islice(items, MOST_BRANCHES + 1))
    if len(listed) > MOST_BRANCHES:
        raise InvalidInput(f"A map may have {MOST_BRANCHES:,} items. Give each branch several, or use `atomic batch`.")
    return listed
