"""Users' values as JSON that keeps their types, so that replay returns what the first call did.

What JSON lacks is written as `{"$": form, "v": data}`, with `"class"` for a user's type. Nothing is pickled.
"""

import base64
import contextlib
import dataclasses
import datetime
import enum
import importlib
import math
import os
import pathlib
import sys
import uuid
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import Any

import attrs

from atomic.values.checking import is_pydantic
from atomic.values.errors import NotStorable
from atomic.values.records import Json, dump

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
_AS_IS = (type(None), bool, int)


def _is_unicode(text: str) -> bool:
    """False for a lone surrogate, which a file name can hold and JSON cannot."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def _subclasses(base: type) -> Iterator[type]:
    direct: list[type] = type.__subclasses__(base)
    for kind in reversed(direct):
        yield kind
        yield from _subclasses(kind)


class Codec:
    """`namespace` is the workflow's module. Its classes are found there, whatever the module is called next time."""

    def __init__(self, namespace: Mapping[str, Any] | None = None) -> None:
        self._namespace = namespace or {}
        self._classes: dict[str, type] = {}

    def encode(self, value: object) -> Json:
        """Raises `NotStorable`, naming the type."""
        try:
            return self._encode(value)
        except RecursionError:
            raise NotStorable("A value that contains itself, or is nested too deeply, cannot be stored.") from None

    def _encode(self, value: Any) -> Json:
        kind = type(value)
        if kind in _AS_IS or (kind is float and math.isfinite(value)):
            return value
        if kind is str:
            return value if _is_unicode(value) else {"$": "text", "v": value.encode("unicode_escape").decode()}
        if kind is list:
            return [self._encode(item) for item in value]
        if kind is dict and "$" not in value and all(type(key) is str and _is_unicode(key) for key in value):
            return {key: self._encode(item) for key, item in value.items()}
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
            return {"$": "datetime", "v": value.isoformat(), "zone": getattr(value.tzinfo, "key", None), "fold": value.fold}
        if isinstance(value, enum.Enum):
            return {"$": "enum", "class": self.name_of(kind), "v": self._encode(value.value)}
        if (fields := self._fields(value)) is not None:
            return {"$": "object", "class": self.name_of(kind), "v": {k: self._encode(v) for k, v in fields.items()}}
        return self.encode_other(value)

    def _fields(self, value: object) -> dict[str, object] | None:
        kind = type(value)
        if attrs.has(kind):
            return {field.name: getattr(value, field.name) for field in attrs.fields(kind)}
        if dataclasses.is_dataclass(kind):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            return dict(value._asdict())
        return dict(value) if is_pydantic(kind) else None  # type: ignore[call-overload]

    def encode_other(self, value: object) -> Json:
        what = repr(value) if isinstance(value, float) else f"A value of type {type(value).__qualname__}"
        raise NotStorable(f"{what} cannot be stored. Use plain data, an attrs class, a dataclass or a pydantic model.")

    def decode(self, data: Json) -> Any:
        """A fresh value each time. Raises `NotStorable` if a class that it needs is gone."""
        kind = type(data)
        if kind is list:
            return [self.decode(item) for item in data]
        if kind is not dict:
            return data
        if "$" not in data:
            return {key: self.decode(item) for key, item in data.items()}
        form, value = data["$"], self.decode(data["v"])
        if form in _READERS:
            return _READERS[form](value)
        if form in _COLLECTIONS:
            return _COLLECTIONS[form](value)
        if form in _MAPPINGS:
            return _MAPPINGS[form](dict(value))
        if form == "defaultdict":
            return defaultdict(_FACTORIES[data["factory"]], value)
        if form == "text":
            return value.encode().decode("unicode_escape")
        if form == "datetime":
            return _datetime(value, data["zone"]).replace(fold=data["fold"])
        owner = self.find(data["class"])
        return owner(value) if form == "enum" else _build(owner, value)

    def name_of(self, kind: type) -> str:
        module = "" if kind.__module__ == self._namespace.get("__name__") else kind.__module__
        name = f"{module}:{kind.__qualname__}"
        self._classes[name] = kind
        return name

    def find(self, name: str) -> Any:
        if name not in self._classes:
            self._classes[name] = self._search(*name.split(":"))
        return self._classes[name]

    def _search(self, module: str, qualname: str) -> type:
        with contextlib.suppress(ImportError, LookupError, AttributeError):
            first, *rest = qualname.split(".")
            names = vars(sys.modules.get(module) or importlib.import_module(module)) if module else self._namespace
            found = names[first]
            for part in rest:
                found = getattr(found, part)
            if isinstance(found, type):
                return found
        module = module or self._namespace.get("__name__", "")
        for kind in _subclasses(object):  # A class defined in a function has no importable name. The newest is first.
            if kind.__qualname__ == qualname and kind.__module__ == module:
                return kind
        raise NotStorable(f"The journal holds a {qualname}, and {module or 'the workflow'} no longer defines it.")


class LenientCodec(Codec):
    """For values that are hashed or shown and never read back: what cannot be stored stands as its type's name."""

    def __init__(self, namespace: Mapping[str, Any] | None = None, never: object = None) -> None:
        super().__init__(namespace)
        self._never = never

    def _encode(self, value: Any) -> Json:
        return "<deps>" if value is self._never and value is not None else super()._encode(value)

    def _fields(self, value: object) -> dict[str, object] | None:
        """Leaves out a field marked as differing on replay."""
        fields = super()._fields(value)
        if fields and attrs.has(kind := type(value)):
            return {each.name: fields[each.name] for each in attrs.fields(kind) if each.metadata.get("asked", True)}
        return fields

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


def _build(kind: Any, fields: dict[str, object]) -> object:
    """Skips `__init__`, whose converters have already run once."""
    if issubclass(kind, tuple):
        return kind(**fields)
    if is_pydantic(kind):
        return kind.model_construct(**fields)
    built = object.__new__(kind)
    for name, value in fields.items():
        object.__setattr__(built, name, value)
    return built


def plain(data: Json) -> Json:
    """Encoded data as ordinary JSON, for people and other programs."""
    if type(data) is list:
        return [plain(item) for item in data]
    if type(data) is not dict:
        return data
    if "$" not in data:
        return {key: plain(item) for key, item in data.items()}
    value = plain(data["v"])
    if data["$"] in (*_MAPPINGS, "defaultdict"):
        return {key if isinstance(key, str) else dump(key).decode(): item for key, item in value}
    return datetime.timedelta(*value).total_seconds() if data["$"] == "timedelta" else value


def as_json(value: object) -> Json:
    return plain(LenientCodec().encode(value))
