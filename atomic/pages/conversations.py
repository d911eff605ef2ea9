"""A stage's conversation, folded as the terminal app folds it."""

import json
from collections.abc import Iterable

from atomic.agent.collector import CallRow, Row, TranscriptCollector
from atomic.agent.conversation import TranscriptEntry
from atomic.pages.text import fields


def rows_of(entries: Iterable[TranscriptEntry]) -> list[Row]:
    """Return a conversation's messages and tool calls. Each call has its result, and its arguments as text by name."""
    collector = TranscriptCollector()
    collector.load(entries)
    for row in collector.rows:
        if isinstance(row, CallRow):
            row.arguments = _arguments(row.written_arguments)
    return collector.rows


def _arguments(written: str) -> dict[str, str]:
    try:
        return fields(json.loads(written or "{}"))
    except (ValueError, AttributeError, RecursionError):  # A model may write anything there.
        return fields({"arguments": written})
