"""Encodes users' values as JSON that keeps their types, so that replay returns what the first call did.

A value that JSON lacks is written as `{"$": form, "v": data}`, with `"class"` added for a user's type. Nothing is
pickled. Every step's arguments and result pass through here, so the commonest types are tested first and inline.
"""

import base64
import contextlib
import datetime
import enum
import math
import os
import pathlib
import uuid
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import msgspec

from atomic.journal.classes import ClassIndex, Misfit, undeclared_attributes
from atomic.journal.sets import SteadyFrozenSet, SteadySet
from atomic.values import limits
from atomic.values.errors import NotStorable
from atomic.values.records import Json, dump, load
from atomic.values.storable import TooLarge, check_expansion, check_outline, storable, too_large
from atomic.values.type_hints import is_pydantic

_SCALARS: dict[type, tuple[str, Callable[[Any], Json], Callable[[Json], object]]] = {
    bytes: ("bytes", lambda value: base64.b64encode(value).decode(), base64.b64decode),
    datetime.date: ("date", datetime.date.isoformat, datetime.date.fromisoformat),
    datetime.time: ("time", datetime.time.isoformat, datetime.time.fromisoformat),
    datetime.timedelta: (
        "timedelta",
        lambda value: [value.days, value.seconds, value.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
    Decimal: ("decimal", str, Decimal),
    uuid.UUID: ("uuid", str, uuid.UUID),
    pathlib.PosixPath: ("path", str, pathlib.Path),
    pathlib.PurePosixPath: ("purepath", str, pathlib.PurePosixPath),
}
"""For each type that is written as a single datum: the name of its form, its writer and its reader."""
_READERS = {form: read for form, _, read in _SCALARS.values()}
_COLLECTIONS: dict[str, type] = {kind.__name__: kind for kind in (tuple, set, frozenset)}
_MAPPINGS: dict[str, type] = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
_FACTORIES = {kind.__name__: kind for kind in (list, dict, set, int, float, str)}
"""The factories that a `defaultdict` may have."""
_AS_IS = frozenset({type(None), bool, int})
_NESTED = (list, dict)
_JSON_TYPES = _AS_IS | {float, str, list, dict}
_TAG_KEY = b'"$":'
"""JSON text without this has no tagged value, so the fast paths may copy it as it is."""
_FAST_PATH_ITEMS = 16
"""A larger list or dict is first tried as plain JSON, which msgspec copies much faster than Python can."""
_MEASURED_LENGTH = 256
"""A longer list or text is checked against the size limits before it is copied."""
_UNMEASURED_ITEMS = 200_000
"""How many items are encoded before the whole value is measured. Few values have as many, so few pay for that."""
_COUNTED = frozenset({list, dict, tuple, set, frozenset})
_USUAL_FIELDS = 5
"""How many items a record, or any other value, counts as."""


def _copy_if_json(value: Any) -> Json:
    """Return a copy of a list or dict if plain JSON holds it exactly, and otherwise `None`."""
    if not check_outline(value) <= _JSON_TYPES:  # No subclass will do, such as an enum that is also a `str`.
        return None
    try:
        text = msgspec.json.encode(value)
    except (ValueError, TypeError):
        return None
    if len(text) > limits.VALUE_BYTES:
        raise too_large()
    if _TAG_KEY in text:
        return None
    copy = load(text)
    return copy if copy == value else None


def is_unicode(text: str) -> bool:
    """Return whether a text is free of lone surrogates, which a file name can hold and JSON cannot."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


class Codec:
    """Encodes the values of one workflow, and decodes them with their own types.

    `namespace` is the globals of the workflow's module, where its classes are looked up. `on_misfit` is told of each
    recorded value whose class has changed or gone.
    """

    _asked_only = False
    """Whether to leave out what differs on replay, or is no part of a record's declared fields."""
    _deps: object = None
    """The host program's `ctx.deps`, which is never looked into."""
    _text_length = 0
    """The length so far of the long texts in the value being encoded."""
    _unmeasured: object = None
    """The value being encoded, until it has been measured."""
    _item_count = 0
    """How many of its items have been met."""

    def __init__(
        self, namespace: Mapping[str, Any] | None = None, on_misfit: Callable[[Misfit], None] | None = None
    ) -> None:
        self.classes = ClassIndex(namespace, on_misfit)

    def encode(self, value: Any) -> Json:
        """Return a value as JSON data. Raises `NotStorable` if it is too large, or has a type that cannot be stored."""
        kind = type(value)
        if kind in _AS_IS:
            if kind is int and value.bit_length() > 64:
                return storable(value)
            return value
        try:
            if kind in _NESTED and value is not self._deps and len(value) > _FAST_PATH_ITEMS:
                copy = _copy_if_json(value)
                if copy is not None:
                    return copy
            self._text_length = 0
            self._item_count = 0
            self._unmeasured = value
            return storable(self._encode(value))
        except RecursionError:
            raise NotStorable("A value that contains itself, or is nested too deeply, cannot be stored.") from None
        finally:
            self._unmeasured = None

    def _encode(self, value: Any) -> Json:
        kind = type(value)
        if kind in _AS_IS or (kind is float and math.isfinite(value)):
            return value
        if kind is str:
            if len(value) > _MEASURED_LENGTH:
                self._text_length += len(value)
                if self._text_length > limits.VALUE_BYTES:
                    raise too_large()
            if value.isascii() or is_unicode(value):
                return value
            return {"$": "text", "v": value.encode("unicode_escape").decode()}
        self._item_count += len(value) if kind in _COUNTED else _USUAL_FIELDS
        if self._item_count > _UNMEASURED_ITEMS and self._unmeasured is not None:
            check_expansion(self._unmeasured, skip=self._deps)
            self._unmeasured = None
        if kind is list:
            if len(value) > _MEASURED_LENGTH:
                check_outline(value)
            return [item if type(item) in _AS_IS else self._encode(item) for item in value]
        if kind is dict and "$" not in value and all(type(key) is str and is_unicode(key) for key in value):
            return {key: item if type(item) in _AS_IS else self._encode(item) for key, item in value.items()}
        if shape := self.classes.shape_of(kind, self._asked_only):
            return self._encode_record(value, *shape)
        if kind is SteadySet:
            kind = set
        elif kind is SteadyFrozenSet:
            kind = frozenset
        if kind in _SCALARS:
            form, write, _ = _SCALARS[kind]
            return {"$": form, "v": self._encode(write(value))}
        if kind in _COLLECTIONS.values():
            items = [self._encode(item) for item in value]
            if kind is not tuple:
                items.sort(key=dump)  # A set must be written the same way in every process.
            return {"$": kind.__name__, "v": items}
        if kind in _MAPPINGS.values() or (kind is defaultdict and value.default_factory in _FACTORIES.values()):
            pairs = [[self._encode(key), self._encode(item)] for key, item in value.items()]
            if kind is defaultdict:
                return {"$": "defaultdict", "v": pairs, "factory": value.default_factory.__name__}
            return {"$": kind.__name__, "v": pairs}
        if kind is datetime.datetime:
            return {
                "$": "datetime",
                "v": value.isoformat(),
                "zone": getattr(value.tzinfo, "key", None),
                "fold": value.fold,
            }
        if isinstance(value, enum.Enum):
            return {"$": "enum", "class": self.classes.name_of(kind), "v": self._encode(value.value)}
        if is_pydantic(kind):
            return self._encode_model(value)
        return self._encode_unknown(value)

    def _encode_record(self, record: object, name: str, fields: tuple[str, ...]) -> Json:
        """Encode an instance of an attrs class, a dataclass or a named tuple."""
        encoded = {field: self._encode(getattr(record, field)) for field in fields}
        data: dict[str, Json] = {"$": "object", "class": name, "v": encoded}
        if not self._asked_only:
            more = undeclared_attributes(record, fields)
            if more:
                data["more"] = {key: self._encode_attribute(record, key, item) for key, item in more.items()}
        if isinstance(record, tuple):
            data["tuple"] = True
        return data

    def _encode_attribute(self, owner: object, name: str, value: object) -> Json:
        """Encode an attribute that is not one of its record's fields."""
        try:
            check_expansion(value)  # The measure of the whole value sees only declared fields.
            return self._encode(value)
        except TooLarge:
            raise
        except NotStorable:
            what = f"{type(owner).__name__}.{name}, a {type(value).__name__},"
            raise NotStorable(f"{what} cannot be stored. Make it a functools.cached_property.") from None

    def _encode_model(self, model: Any) -> Json:
        """Encode a pydantic model field by field or, failing that, as pydantic writes it."""
        name = self.classes.name_of(type(model))
        try:
            data = {"$": "object", "class": name, "v": {key: self._encode(item) for key, item in model}}
        except TooLarge:
            raise
        except NotStorable:  # A field of a type that only pydantic can write, such as a URL.
            check_expansion(model)
            for only_given in (True, False):  # A generated default, such as an id, must be written too.
                with contextlib.suppress(Exception):
                    written = model.model_dump(mode="json", by_alias=True, round_trip=True, exclude_unset=only_given)
                    if type(model).model_validate(written) == model:
                        return {"$": "model", "class": name, "v": self._encode(written)}
            raise
        if self._asked_only:
            return data
        private = {}
        for key, item in (model.__pydantic_private__ or {}).items():
            with contextlib.suppress(NotStorable):  # Such as a lock, which its factory makes again.
                check_expansion(item)
                private[key] = self._encode(item)
        return data | {"more": {"given": sorted(model.model_fields_set), "private": private}}

    def _encode_unknown(self, value: object) -> Json:
        """Refuse a value of a type that has no stored form."""
        what = repr(value) if isinstance(value, float) else f"A value of type {type(value).__qualname__}"
        raise NotStorable(f"{what} cannot be stored. Use plain data, an attrs class, a dataclass or a pydantic model.")

    def decode(self, data: Json) -> Any:
        """Return the value that `encode` was given, as a new copy. Raises `NotStorable` if its class is gone."""
        if type(data) is not list and type(data) is not dict:
            return data
        if len(data) > _FAST_PATH_ITEMS:
            text = dump(data)
            if _TAG_KEY not in text:
                return load(text)
        return self._decode(data)

    def _decode(self, data: Json) -> Any:
        kind = type(data)
        if kind is list:
            return [self._decode(item) if type(item) in _NESTED else item for item in data]
        if kind is not dict:
            return data
        if "$" not in data:
            return {key: self._decode(item) if type(item) in _NESTED else item for key, item in data.items()}
        form = data["$"]
        value = self._decode(data["v"])
        if form == "object":
            return self.classes.build(data["class"], value, self._decode(data.get("more", {})), "tuple" in data)
        if form in _READERS:
            return _READERS[form](value)
        if form in _COLLECTIONS:
            # Integers hash alike in every process, so an ordinary set of them already has a steady order.
            if form == "tuple" or all(type(item) is int for item in value):
                return _COLLECTIONS[form](value)
            return SteadySet(value) if form == "set" else SteadyFrozenSet(value)
        if form in _MAPPINGS:
            return _MAPPINGS[form](dict(value))
        if form == "defaultdict":
            return defaultdict(_FACTORIES[data["factory"]], value)
        if form == "text":
            return value.encode().decode("unicode_escape")
        if form == "datetime":
            return _read_datetime(value, data["zone"]).replace(fold=data["fold"])
        return self._validated(data["class"], form, value)

    def _validated(self, name: str, form: str, value: object) -> Any:
        """Return the enum's member, or the pydantic model, that has this value."""
        kind = self.classes.find(name)
        try:
            return kind.model_validate(value) if form == "model" else kind(value)
        except ValueError:
            if self.classes.on_misfit:
                self.classes.on_misfit(Misfit(name, f"holds a value that {kind.__name__} no longer allows"))
            raise


class LenientCodec(Codec):
    """Encodes values that are hashed or shown, and never read back.

    A value that `Codec` would refuse for its type is written as that type's name. The object `never`, which is the
    host program's `ctx.deps`, is written as `<deps>`.
    """

    _asked_only = True

    def __init__(self, namespace: Mapping[str, Any] | None = None, never: object = None) -> None:
        super().__init__(namespace)
        self._deps = never

    def _encode(self, value: Any) -> Json:
        if value is self._deps and value is not None:
            return "<deps>"
        return Codec._encode(self, value)

    def _encode_unknown(self, value: object) -> Json:
        for base in (str, int, list, tuple):
            if isinstance(value, base):
                return self._encode(base(value))  # type: ignore[arg-type]
        if isinstance(value, Mapping) and not isinstance(value, type(os.environ)):
            return self._encode(dict(value))
        if isinstance(value, float | complex | range):
            return repr(value)
        return f"<{type(value).__qualname__}>"


def _read_datetime(text: str, zone: str | None) -> datetime.datetime:
    moment = datetime.datetime.fromisoformat(text)
    if zone is None:
        return moment
    import zoneinfo  # It loads slowly, and few values have a named zone.

    return moment.replace(tzinfo=zoneinfo.ZoneInfo(zone))


def plain(data: Json) -> Json:
    """Return encoded data as ordinary JSON without type tags, for people and other programs."""
    if type(data) is list:
        return [plain(item) for item in data]
    if type(data) is not dict:
        return data
    if "$" not in data or "v" not in data:
        return {key: plain(item) for key, item in data.items()}
    value = plain(data["v"])
    if data["$"] in (*_MAPPINGS, "defaultdict"):
        return {key if isinstance(key, str) else dump(key).decode(): item for key, item in value}
    if data["$"] == "timedelta":
        return datetime.timedelta(*value).total_seconds()
    return value


def as_json(value: object) -> Json:
    """Return any value as ordinary JSON. A part whose type cannot be stored becomes that type's name."""
    return plain(LenientCodec().encode(value))
