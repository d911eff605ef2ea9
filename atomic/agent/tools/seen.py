"""Which version of a file an agent has seen, so that `write` replaces nothing that the agent does not know of.

The record is in the details of the agent's own tool results, and of the files in its prompts. It therefore lasts across
a resume or a fork, is separate for each subagent, and goes when compaction takes those messages out of the context.
"""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Literal

import attrs

from atomic.values.messages import AssistantMessage, Message, ToolResult, UserMessage
from atomic.values.records import Json

_KEY = "seenFile"


@attrs.frozen
class Seen:
    """Some lines of one version of a file, which an agent has read or has written itself."""

    path: str
    version: str
    """The start of the hash of the file's bytes."""
    start: int
    """The number of the first line, counted from 1."""
    stop: int
    """The number of the first line after them."""

    @classmethod
    def of(cls, path: str, data: bytes, lines: range | None = None) -> "Seen":
        """Return the record of these lines of a file that holds `data`, or else of all its lines."""
        if lines is None:
            lines = _all_lines(data)
        return cls(path, _version(data), lines.start, lines.stop)

    def as_details(self) -> dict[str, Json]:
        """Return this record as it is kept in the details of a tool's result."""
        return {_KEY: attrs.asdict(self)}


def knowledge(messages: Sequence[Message], path: str, data: bytes) -> Literal["none", "stale", "part", "whole"]:
    """Return how much the agent knew of a file that now holds `data`, when it made its latest reply."""
    records = [seen for seen in _records(messages) if seen.path == path]
    if not records:
        return "none"
    version = _version(data)
    if records[-1].version != version:
        return "stale"
    first_unseen = 1
    for start, stop in sorted((seen.start, seen.stop) for seen in records if seen.version == version):
        if start <= first_unseen:
            first_unseen = max(first_unseen, stop)
    if first_unseen < _all_lines(data).stop:
        return "part"
    return "whole"


def _records(messages: Sequence[Message]) -> Iterator[Seen]:
    """Yield the records, oldest first. A read in the latest reply is left out: the model has not yet been shown it."""
    replies = (index for index, message in enumerate(messages) if isinstance(message, AssistantMessage))
    latest_reply = max(replies, default=-1)
    for index, message in enumerate(messages):
        all_details: Sequence[Json] = ()
        if isinstance(message, UserMessage):
            all_details = message.read_details
        elif isinstance(message, ToolResult) and (message.name != "read" or index < latest_reply):
            all_details = [message.details]
        for details in all_details:
            if isinstance(details, dict) and _KEY in details:
                yield Seen(**details[_KEY])


def _version(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _all_lines(data: bytes) -> range:
    line_count = data.removesuffix(b"\n").count(b"\n") + 1
    return range(1, line_count + 1)
