"""Events as the rows that a store keeps: JSON objects with a `type`, and without the fields that have their default."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, get_args

import attrs
import msgspec

from atomic.journal.changes import FilesChanged, FilesRead
from atomic.journal.events import Event, StepFinished, StepStarted
from atomic.journal.file_names import dump_with_names, with_names_restored
from atomic.journal.fork_events import ReuseDecided, ReuseVerdict
from atomic.values.records import Json, dump, load
from atomic.values.tool_limits import NO_LIMIT

_KINDS: dict[str, type[Event]] = {kind.__struct_config__.tag: kind for kind in get_args(Event)}
_NAMING_FILES = frozenset({FilesChanged, FilesRead})

_decode_common = msgspec.json.Decoder(StepStarted | StepFinished | ReuseDecided).decode
"""Reads the events that a long history is made of. A decoder of every kind would take too long to build at start-up."""

_PLAIN_TYPES = frozenset({str, int, float, bool, tuple, list, dict, type(None), ReuseVerdict})
"""Most events hold only these, and testing for them is quicker than asking whether each value is a record."""


def encode_event(event: Event) -> bytes:
    """Return the event's row. A result that quotes its text from a conversation is stored without that text."""
    if type(event) in _NAMING_FILES:
        return dump_with_names(event)
    if _PLAIN_TYPES.issuperset(map(type, msgspec.structs.astuple(event))):
        return dump(event)

    # msgspec leaves out the defaults of an event, but would write every field of an attrs record inside it.
    shortened = {}
    for name, value in msgspec.structs.asdict(event).items():
        if _is_record(type(value)) and value is not NO_LIMIT:  # That is a default, so msgspec omits it whole.
            shortened[name] = _without_defaults(value)
    if isinstance(event, StepFinished) and event.quote:
        shortened["value"] = event.value | {"text": ""}
    return dump(msgspec.structs.replace(event, **shortened))


def _without_defaults(record: Any) -> dict[str, Json]:
    """Return the fields of an attrs record that differ from their defaults."""
    data = {}
    kind: type = type(record)
    for name, default in _defaults_of(kind).items():
        value = getattr(record, name)
        if value != default:
            data[name] = _without_defaults(value) if _is_record(type(value)) else value
    return data


_is_record: Callable[[type], bool] = functools.lru_cache(256)(attrs.has)


@functools.cache
def _defaults_of(kind: type) -> dict[str, object]:
    """Return the default of each field of an attrs class, by the field's name."""
    defaults = {}
    for field in attrs.fields(kind):
        defaults[field.name] = field.default.factory() if hasattr(field.default, "factory") else field.default
    return defaults


def decode_events(rows: Sequence[bytes]) -> list[Event]:
    """Return the events of these rows. Raises `ValueError`, `TypeError` or `LookupError` if one is damaged."""
    events: list[Event] = []
    for row in rows:
        try:
            events.append(_decode_common(row))
        except msgspec.ValidationError:
            events.append(_decode_any(load(row)))
    return events


def _decode_any(data: dict[str, Json]) -> Event:
    kind = _KINDS[data["type"]]
    return msgspec.convert(with_names_restored(data) if kind in _NAMING_FILES else data, kind, str_keys=True)
