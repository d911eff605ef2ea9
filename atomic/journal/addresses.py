"""Addresses of stages: `workflow:RUN/SEGMENT/…`, with `*` inside a segment and `**` for any depth."""

import functools
import re
from collections.abc import Sequence
from urllib.parse import unquote

from atomic.values import limits
from atomic.values.errors import InvalidInput

PREFIX = "workflow:"

Place = tuple[str, str]
"""A step's name, and its id."""


@functools.lru_cache(1024)
def parse(address: str) -> tuple[str, tuple[str, ...]]:
    """The run and the segments."""
    run, *segments = address.removeprefix(PREFIX).removesuffix("/").split("/")
    if len(address) > limits.ADDRESS_CHARACTERS:
        raise InvalidInput(
            f"An address may have {limits.ADDRESS_CHARACTERS} characters, and this one has {len(address)}."
        )
    if not (address.startswith(PREFIX) and run and segments and all(segments)):
        raise InvalidInput(f"{address!r} names no stage. Write workflow:RUN/STAGE, or workflow:RUN/** for all of them.")
    if any("**" in segment and segment != "**" for segment in segments):
        raise InvalidInput(f"In {address!r}, ** must be a whole segment. One * matches within a name.")
    return unquote(run), tuple(segments)


def escape(name: str) -> str:
    """The segment that matches this name and no other."""
    return re.sub(r"[%/*@\n]", lambda found: f"%{ord(found[0]):02X}", name)


def address_of(run_id: str, path: Sequence[Place]) -> str:
    """Matches this step alone, even where names repeat."""
    names = "/".join(escape(name) for name, _ in path)
    return f"{PREFIX}{run_id}/{names}@{_short(path[-1][1])}"


def matches(segments: Sequence[str], path: Sequence[Place]) -> bool:
    """`path` is the nested workflows around a step, outermost first, and then the step. Its id alone matches too."""
    if len(segments) == 1 and segments[0] in (path[-1][1], _short(path[-1][1])):
        return True
    reached = {0}
    for segment in segments:
        if segment == "**":
            reached = set(range(min(reached, default=len(path) + 1), len(path) + 1))
        else:
            reached = {depth + 1 for depth in reached if depth < len(path) and _fits(segment, *path[depth])}
    return len(path) in reached


def _short(step_id: str) -> str:
    return step_id.partition(":")[2][:8]


def _fits(segment: str, name: str, step_id: str) -> bool:
    if segment == step_id or ("@" in segment and segment == f"{escape(name)}@{_short(step_id)}"):
        return True
    first, *rest = map(unquote, segment.split("*"))
    if not rest:
        return name == first
    position, end = len(first), len(name) - len(rest[-1])
    for part in rest[:-1]:  # The leftmost fit is always good enough, so no pattern can take long.
        if (found := name.find(part, position, end)) < 0:
            return False
        position = found + len(part)
    return position <= end and name.startswith(first) and name.endswith(rest[-1])
