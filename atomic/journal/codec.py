"""Users' values as JSON that keeps their types, so that replay returns what the first call did.

What JSON lacks is written as `{"$": form, "v": data}`, with `"class"` for a user's type. Nothing is pickled.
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

from atomic.journal.classes import Classes, undeclared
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
_READERS = {form: read for form, _, read in _SCALARS.values()}
_COLLECTIONS: dict[str, type] = {kind.__name__: kind for kind in (tuple, set, frozenset)}
_MAPPINGS: dict[str, type] = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
_FACTORIES = {kind.__name__: kind for kind in (list, dict, set, int, float, str)}
_AS_IS = frozenset({type(None), bool, int})
_NESTED = (list, dict)
_JSON = _AS_IS | {float, str, list, dict}
_FEW = 16
"""A larger collection is worth trying in C first."""
_MANY = 256
"""A longer list or text is worth measuring before it is copied."""
_UNMEASURED_ITEMS = 200_000
"""How many items are encoded before the whole value is measured. Few values have as many, so few pay for that."""
_COUNTED = frozenset({list, dict, tuple, set, frozenset})
_USUAL_FIELDS = 5
"""How many items a record, or any other value, counts as."""


def _copy_if_json(value: Any) -> Json:
    """A copy, if JSON holds the value exactly. Otherwise `None`."""
    if not check_outline(value) <= _JSON:  # No subclass will do, such as an enum that is also a `str`.
        return None
    try:
        text = msgspec.json.encode(value)
    except (ValueError, TypeError):
        return None
    if len(text) > limits.VALUE_BYTES:
        raise too_large()
    return copy if b'"$":' not in text and (copy := load(text)) == value else None


def _is_unicode(text: str) -> bool:
    """False for a lone surrogate, which a file name can hold and JSON cannot."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


class Codec(Classes):
    _asked_only = False
    """Whether to leave out what differs on replay, or is no part of a record's declared fields."""
    _never: object = None
    _text = 0
    """The length so far of the long texts in the value being encoded."""
    _unmeasured: object = None
    """The value being encoded, until it has been measured."""
    _items = 0
    """How many of its items have been met."""

    def encode(self, value: Any) -> Json:
        """Raises `NotStorable`, naming the type."""
        kind = type(value)
        if kind in _AS_IS:
            return storable(value) if kind is int and value.bit_length() > 64 else value
        try:
            if (
                kind in _NESTED
                and value is not self._never
                and len(value) > _FEW
                and (copy := _copy_if_json(value)) is not None
            ):
                return copy
            self._text, self._items, self._unmeasured = 0, 0, value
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
            if len(value) > _MANY:
                self._text += len(value)
                if self._text > limits.VALUE_BYTES:
                    raise too_large()
            if value.isascii() or _is_unicode(value):
                return value
            return {"$": "text", "v": value.encode("unicode_escape").decode()}
        self._items += len(value) if kind in _COUNTED else _USUAL_FIELDS
        if self._items > _UNMEASURED_ITEMS and self._unmeasured is not None:
            check_expansion(self._unmeasured, skip=self._never)
            self._unmeasured = None
        if kind is list:
            if len(value) > _MANY:
                check_outline(value)
            return [item if type(item) in _AS_IS else self._encode(item) for item in value]
        if kind is dict and "$" not in value and all(type(key) is str and _is_unicode(key) for key in value):
            return {key: item if type(item) in _AS_IS else self._encode(item) for key, item in value.items()}
        if shape := self.shape_of(kind, self._asked_only):
            return self._record(value, *shape)
        if kind in (SteadySet, SteadyFrozenSet):
            kind = kind.__bases__[-1]
        if kind in _SCALARS:
            form, write, _ = _SCALARS[kind]
            return {"$": form, "v": self._encode(write(value))}
        if kind in _COLLECTIONS.values():
            items = [self._encode(item) for item in value]
            return {"$": kind.__name__, "v": items if kind is tuple else sorted(items, key=dump)}
        if kind in _MAPPINGS.values() or (kind is defaultdict and value.default_factory in _FACTORIES.values()):
            pairs = [[self._encode(key), self._encode(item)] for key, item in value.items()]
            factory = {"factory": value.default_factory.__name__} if kind is defaultdict else {}
            return {"$": kind.__name__, "v": pairs, **factory}
        if kind is datetime.datetime:
            return {
                "$": "datetime",
                "v": value.isoformat(),
                "zone": getattr(value.tzinfo, "key", None),
                "fold": value.fold,
            }
        if isinstance(value, enum.Enum):
            return {"$": "enum", "class": self.name_of(kind), "v": self._encode(value.value)}
        return self._model(value) if is_pydantic(kind) else self.encode_other(value)

    def _record(self, value: object, name: str, fields: tuple[str, ...]) -> Json:
        data = {"$": "object", "class": name, "v": {each: self._encode(getattr(value, each)) for each in fields}}
        if not self._asked_only and (more := undeclared(value, fields)):
            data["more"] = {each: self._attribute(value, each, item) for each, item in more.items()}
        return data | {"tuple": True} if isinstance(value, tuple) else data

    def _attribute(self, owner: object, name: str, value: object) -> Json:
        try:
            check_expansion(value)  # The measure of the whole value sees only declared fields.
            return self._encode(value)
        except TooLarge:
            raise
        except NotStorable:
            what = f"{type(owner).__name__}.{name}, a {type(value).__name__},"
            raise NotStorable(f"{what} cannot be stored. Make it a functools.cached_property.") from None

    def _model(self, model: Any) -> Json:
        name = self.name_of(type(model))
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

    def encode_other(self, value: object) -> Json:
        what = repr(value) if isinstance(value, float) else f"A value of type {type(value).__qualname__}"
        raise NotStorable(f"{what} cannot be stored. Use plain data, an attrs class, a dataclass or a pydantic model.")

    def decode(self, data: Json) -> Any:
        """A fresh value each time. Raises `NotStorable` if a class that it needs is gone."""
        if type(data) is not list and type(data) is not dict:
            return data
        if len(data) > _FEW and b'"$":' not in (text := dump(data)):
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
        form, value = data["$"], self._decode(data["v"])
        if form == "object":
            return self.build(data["class"], value, self._decode(data.get("more", {})), "tuple" in data)
        if form == "model":
            return self.find(data["class"]).model_validate(value)
        if form in _READERS:
            return _READERS[form](value)
        if form in _COLLECTIONS:
            steady = form != "tuple" and any(type(item) is not int for item in value)
            return ((SteadySet if form == "set" else SteadyFrozenSet) if steady else _COLLECTIONS[form])(value)
        if form in _MAPPINGS:
            return _MAPPINGS[form](dict(value))
        if form == "defaultdict":
            return defaultdict(_FACTORIES[data["factory"]], value)
        if form == "text":
            return value.encode().decode("unicode_escape")
        if form == "datetime":
            return _datetime(value, data["zone"]).replace(fold=data["fold"])
        return self.find(data["class"])(value)


class LenientCodec(Codec):
    """For values that are hashed or shown and never read back: what cannot be stored stands as its type's name."""

    _asked_only = True

    def __init__(self, namespace: Mapping[str, Any] | None = None, never: object = None) -> None:
        super().__init__(namespace)
        self._never = never

    def _encode(self, value: Any) -> Json:
        return "<deps>" if value is self._never and value is not None else Codec._encode(self, value)

    def encode_other(self, value: object) -> Json:
        for base in (str, int, list, tuple):
            if isinstance(value, base):
                return self._encode(base(value))  # type: ignore[arg-type]
        if isinstance(value, Mapping) and not isinstance(value, type(os.environ)):
            return self._encode(dict(value))
        return repr(value) if isinstance(value, float | complex | range) else f"<{type(value).__qualname__}>"


def _datetime(text: str, zone: str | None) -> datetime.datetime:
    moment = datetime.datetime.fromisoformat(text)
    if zone is None:
        return moment
    import zoneinfo

    return moment.replace(tzinfo=zoneinfo.ZoneInfo(zone))


def plain(data: Json) -> Json:
    """Encoded data as ordinary JSON, for people and other programs."""
    if type(data) is list:
        return [plain(item) for item in data]
    if type(data) is not dict:
        return data
    if "$" not in data or "v" not in data:
        return {key: plain(item) for key, item in data.items()}
    value = plain(data["v"])
    if data["$"] in (*_MAPPINGS, "defaultdict"):
        return {key if isinstance(key, str) else dump(key).decode(): item for key, item in value}
    return datetime.timedelta(*value).total_seconds() if data["$"] == "timedelta" else value


def as_json(value: object) -> Json:
    return plain(LenientCodec().encode(value))
