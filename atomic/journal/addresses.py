"""Addresses of stages: `workflow:RUN/SEGMENT/…`, with `*` inside a segment and `**` for any depth."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote

from atomic.values import limits
from atomic.values.errors import InvalidInput

PREFIX = "workflow:"

Place = tuple[str, str]
"""A step's name, and its id."""


class Address(NamedTuple):
    """The parts of an address."""

    run: str
    """An id, its first 8 characters, or a key."""
    segments: tuple[str, ...]


@functools.lru_cache(1024)
def parse(address: str) -> Address:
    """Return the parts of an address. Raises `InvalidInput` if it is malformed or too long."""
    if len(address) > limits.ADDRESS_CHARACTERS:
        raise InvalidInput(
            f"An address may have {limits.ADDRESS_CHARACTERS} characters, and this one has {len(address)}."
        )
    run, *segments = address.removeprefix(PREFIX).removesuffix("/").split("/")
    if not (address.startswith(PREFIX) and run and segments and all(segments)):
        raise InvalidInput(f"{address!r} names no stage. Write workflow:RUN/STAGE, or workflow:RUN/** for all of them.")
    if any("**" in segment and segment != "**" for segment in segments):
        raise InvalidInput(f"In {address!r}, ** must be a whole segment. One * matches within a name.")
    return Address(unquote(run), tuple(segments))


def escape(name: str) -> str:
    """Return the segment that matches this name and no other."""
    return re.sub(r"[%/*@\n]", lambda found: f"%{ord(found[0]):02X}", name)


def address_of(run_id: str, path: Sequence[Place]) -> str:
    """Return the address that matches this step alone, even where names repeat."""
    names = "/".join(escape(name) for name, _ in path)
    return f"{PREFIX}{run_id}/{names}@{_short_id(path[-1][1])}"


def matches(segments: Sequence[str], path: Sequence[Place]) -> bool:
    """Return whether the segments name a step. Its id alone does too.

    `path` is the nested workflows around the step, outermost first, and then the step.
    """
    if len(segments) == 1 and segments[0] in (path[-1][1], _short_id(path[-1][1])):
        return True
    reached = {0}  # How many places of the path the segments so far can have matched.
    for segment in segments:
        if segment == "**":
            reached = set(range(min(reached, default=len(path) + 1), len(path) + 1))
        else:
            reached = {depth + 1 for depth in reached if depth < len(path) and _segment_matches(segment, *path[depth])}
    return len(path) in reached


def overlap(one: str, other: str) -> bool:
    """Return whether one of two segments matches the other, when that is read as a name."""
    return _segment_matches(one, unquote(other), "") or _segment_matches(other, unquote(one), "")


def _short_id(step_id: str) -> str:
    return step_id.partition(":")[2][:8]


def _segment_matches(segment: str, name: str, step_id: str) -> bool:
    if segment == step_id or ("@" in segment and segment == f"{escape(name)}@{_short_id(step_id)}"):
        return True
    first, *rest = map(unquote, segment.split("*"))
    if not rest:
        return name == first
    position = len(first)
    end = len(name) - len(rest[-1])
    for part in rest[:-1]:  # The leftmost fit is always good enough, so no pattern can take long.
        found = name.find(part, position, end)
        if found < 0:
            return False
        position = found + len(part)
    return position <= end and name.startswith(first) and name.endswith(rest[-1])
