"""Events as the rows that a store keeps: JSON objects with a `type`, and without the fields that have their default."""

import functools
from collections.abc import Sequence
from typing import Any, get_args

import attrs
import msgspec

from atomic.journal.events import Event, StepFinished, StepStarted
from atomic.values.records import Json, dump, load

_KINDS: dict[str, type[Event]] = {kind.tag: kind for kind in get_args(Event)}
_ROWS_AT_ONCE = 2000
"""The parser keeps other threads waiting, so a long history is decoded in slices."""


_PLAIN_TYPES = frozenset({str, int, float, bool, tuple, list, dict, type(None)})
"""Most fields have one of these, and testing for them is quicker than asking whether a value is a record."""


@functools.cache
def _defaults(kind: type) -> list[tuple[str, object]]:
    defaults = []
    for field in attrs.fields(kind):
        default: Any = field.default
        defaults.append((field.name, default.factory() if hasattr(default, "factory") else default))
    return defaults


def _without_defaults(record: Any) -> dict[str, Json]:
    data = {}
    kind: type = type(record)
    for name, default in _defaults(kind):
        value = getattr(record, name)
        if value is default:
            continue
        if value == default:
            continue
        if type(value) not in _PLAIN_TYPES and attrs.has(type(value)):
            value = _without_defaults(value)
        data[name] = value
    return data


def encode_event(event: Event) -> bytes:
    """Return the event's row. A result that quotes its text from a conversation is stored without that text."""
    data = _without_defaults(event)
    data["type"] = event.tag
    if type(event) is StepFinished and event.quote:
        data["value"] = event.value | {"text": ""}
    return dump(data)


def decode_events(rows: Sequence[bytes], *, from_journal: bool = False) -> list[Event]:
    """Return the events of these rows. Raises `ValueError`, `TypeError` or `LookupError` if one is damaged.

    `from_journal` says that Atomic wrote the rows itself, so that the types in the commonest events go unchecked.
    That halves the time that a long history takes.
    """
    decode = _decode_own if from_journal else _decode_checked
    events: list[Event] = []
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        events += map(decode, load(b"[%b]" % b",".join(rows[start : start + _ROWS_AT_ONCE])))
    return events


def _decode_checked(data: dict[str, Json]) -> Event:
    return msgspec.convert(data, _KINDS[data["type"]], str_keys=True)


def _decode_own(data: dict[str, Json]) -> Event:
    """Build a step's start or result directly, unless it holds a record that needs converting."""
    tag = data["type"]
    if tag == "step_finished" and not ("error" in data or "causes" in data or "quote" in data):
        del data["type"]
        return StepFinished(**data)
    if tag == "step_started" and type(data.get("recipe")) is not list:
        del data["type"]
        if "parents" in data:
            data["parents"] = tuple(data["parents"])
        return StepStarted(**data)
    return _decode_checked(data)
