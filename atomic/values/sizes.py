"""Measures how large a value is when written out, without writing it out.

After `v = [v, v]` forty times, `v` is forty small lists in memory and a million million items in JSON. The walk here
visits a repeated part once on each level, and multiplies.
"""

import dataclasses
import functools
import gc
from collections import defaultdict, deque
from typing import Any

import attrs

from atomic.values.type_hints import is_pydantic

_DEEPEST = 400
_SMALL_DEPTH = 5
_SMALL_WIDTH = 64
_BYTES_PER_ITEM = 2
"""The least that an item takes in JSON, with its comma."""
_COLLECTIONS = (list, tuple, set, frozenset, deque)

_Level = dict[int, list[Any]]
"""The objects at one depth, by the number of times that each occurs there."""


def expands_past(value: object, limit: int, *, count_text: bool = True, skip: object = None) -> bool:
    """Return whether a value is sure to take more than `limit` bytes. One of very few parts is not measured.

    It looks into collections and the fields of records. `count_text=False` leaves out the length of each text, and
    `skip` is an object that is not looked into.
    """
    if _has_few_parts(value):
        return False
    level: _Level = {1: [value]}
    size = 0
    for _ in range(_DEEPEST):
        holders: _Level = defaultdict(list)
        for times, objects in level.items():
            size += times * len(objects) * _BYTES_PER_ITEM
            for kind in set(map(type, objects)):
                if count_text and kind in (str, bytes):
                    size += times * sum([len(each) for each in objects if type(each) is kind])
                elif _holds_parts(kind):
                    holders[times] += [each for each in objects if type(each) is kind and each is not skip]
        if size > limit:
            return True
        if not holders:
            break
        level = {times: _parts_of(objects) for times, objects in _without_repeats(holders).items()}
    return False


def _has_few_parts(value: object) -> bool:
    """Return whether a value is shallow and narrow, as most are. The walk is done in C."""
    level = [value]
    for _ in range(_SMALL_DEPTH):
        level = gc.get_referents(*level)
        if not level:
            return True
        if len(level) > _SMALL_WIDTH:
            break
    return False


@functools.lru_cache(256)
def _holds_parts(kind: type) -> bool:
    if issubclass(kind, (dict, *_COLLECTIONS)):
        return True
    return hasattr(kind, "__attrs_attrs__") or dataclasses.is_dataclass(kind) or is_pydantic(kind)


def _without_repeats(level: _Level) -> _Level:
    """Return a level in which each object is listed once, under the total number of times that it occurs."""
    distinct = {id(each): each for objects in level.values() for each in objects}
    if len(distinct) == sum(map(len, level.values())):
        return level
    occurrences: dict[int, int] = defaultdict(int)
    for times, objects in level.items():
        for each in objects:
            occurrences[id(each)] += times
    merged: _Level = defaultdict(list)
    for key, times in occurrences.items():
        merged[times].append(distinct[key])
    return merged


def _parts_of(holders: list[Any]) -> list[Any]:
    """Return the items of these collections, and the values of these records' fields."""
    parts: list[Any] = []
    fields: dict[type, list[str]] = {}
    for holder in holders:
        if isinstance(holder, dict):
            parts += dict.values(holder)
        elif isinstance(holder, _COLLECTIONS):
            parts += holder
        else:
            kind = type(holder)
            if kind not in fields:
                fields[kind] = _field_names(kind)
            parts += [getattr(holder, name, None) for name in fields[kind]]
    return parts


def _field_names(kind: Any) -> list[str]:
    if is_pydantic(kind):
        return list(kind.model_fields)
    fields = attrs.fields(kind) if attrs.has(kind) else dataclasses.fields(kind)
    return [field.name for field in fields]
