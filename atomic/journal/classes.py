"""Users' classes in the journal: their names, how they are found again, and how their instances are rebuilt."""

import collections
import contextlib
import dataclasses
import functools
import importlib
import sys
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

import attrs

from atomic.values.errors import NotStorable
from atomic.values.type_hints import is_pydantic

_LOCAL = "<locals>"
_MADE = f"{_LOCAL}."
"""Marks a class that a call made, such as `namedtuple(…)`, and that its module has no name for."""
_HASH_CACHE = "_attrs_cached_hash"

Shape = tuple[str, tuple[str, ...]]

_MODULES_NOW = {
    "atomic.system.worktrees": "atomic.workspace.worktrees",
    "atomic.control.intercom.letters": "atomic.intercom.errors",
    "atomic.control.messaging": "atomic.intercom.messages",
}
"""Atomic's own classes keep their stored names when they move, because the hash of a request covers those names."""
_STORED_MODULES = {now: stored for stored, now in _MODULES_NOW.items()}


def _subclasses(base: type) -> Iterator[type]:
    direct: list[type] = type.__subclasses__(base)
    for kind in reversed(direct):
        yield kind
        yield from _subclasses(kind)


def _in_scope() -> Iterator[type]:
    """The classes that the calling code has in its local variables, nearest first."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals is not globals():
            yield from (value for value in list(frame.f_locals.values()) if isinstance(value, type))
        frame = frame.f_back


def undeclared(record: object, fields: tuple[str, ...]) -> dict[str, object]:
    """Attributes that are no fields, such as one that `__post_init__` set. Caches are left to fill again."""
    held = getattr(record, "__dict__", {})
    return {
        name: held[name]
        for name in (held.keys() - {*fields, _HASH_CACHE, "__orig_class__"} if len(held) > len(fields) else ())
        if not isinstance(getattr(type(record), name, None), functools.cached_property)
    }


class Classes:
    """`namespace` is the workflow's module. Its classes are found there, whatever the module is called next time."""

    def __init__(self, namespace: Mapping[str, Any] | None = None) -> None:
        self._namespace = namespace or {}
        self._known: dict[str, type] = {}
        self._ambiguous: set[str] = set()
        """Names that a function has given to several classes, one in each of its calls."""
        self._shapes: dict[type, Shape | None] = {}

    def name_of(self, kind: type) -> str:
        module = "" if kind.__module__ == self._namespace.get("__name__") else kind.__module__
        module = _STORED_MODULES.get(module, module)
        made = _LOCAL not in kind.__qualname__ and self._defined(module, kind.__qualname__) is None
        name = f"{module}:{_MADE * made}{kind.__qualname__}"
        if self._known.setdefault(name, kind) is not kind:
            self._ambiguous.add(name)
        return name

    def shape_of(self, kind: Any, asked_only: bool) -> Shape | None:
        """The name and the fields of an attrs class, a dataclass or a named tuple."""
        if kind not in self._shapes:
            fields = None
            if attrs.has(kind):
                fields = [
                    each.name for each in attrs.fields(kind) if each.metadata.get("asked", True) or not asked_only
                ]
            elif dataclasses.is_dataclass(kind):
                fields = [each.name for each in dataclasses.fields(kind)]
            elif issubclass(kind, tuple):
                fields = getattr(kind, "_fields", None)
            self._shapes[kind] = None if fields is None else (self.name_of(kind), tuple(fields))
        return self._shapes[kind]

    def _defined(self, module: str, qualname: str) -> type | None:
        module = _MODULES_NOW.get(module, module)
        with contextlib.suppress(ImportError, LookupError, AttributeError):
            first, *rest = qualname.split(".")
            names = vars(sys.modules.get(module) or importlib.import_module(module)) if module else self._namespace
            return found if isinstance(found := functools.reduce(getattr, rest, names[first]), type) else None
        return None

    def find(self, name: str) -> Any:
        if name in self._known and name not in self._ambiguous:
            return self._known[name]
        module, qualname = name.split(":", 1)
        if _LOCAL not in qualname and (found := self._defined(module, qualname)):
            return self._known.setdefault(name, found)
        place = qualname.removeprefix(_MADE), module or self._namespace.get("__name__")
        for candidates in (_in_scope(), filter(None, [self._known.get(name)]), _subclasses(object)):
            for kind in candidates:
                if (kind.__qualname__, kind.__module__) == place:
                    return kind
        if "[" in name:  # A pydantic generic, such as `Page[int]`, that only skipped code has spelled out.
            return self.find(name.partition("[")[0].replace(f":{_MADE}", ":"))
        raise NotStorable(f"The journal holds a {qualname}, and {place[1] or 'the workflow'} no longer defines it.")

    def build(self, name: str, fields: dict[str, object], more: dict[str, Any], is_tuple: bool) -> object:
        """Skips `__init__`, whose converters have already run once."""
        try:
            kind = self.find(name)
        except NotStorable:
            if _LOCAL not in name:
                raise
            kind = self._known[name] = self._stand_in(name, fields, is_tuple)
        if issubclass(kind, tuple):
            return kind(**fields)
        if is_pydantic(kind):
            model = kind.model_construct(_fields_set=set(more["given"]), **fields)
            if more["private"]:
                model.__pydantic_private__.update(more["private"])
            return model
        built = object.__new__(kind)
        for field, value in (fields | more if more else fields).items():
            object.__setattr__(built, field, value)
        if _HASH_CACHE in getattr(getattr(kind.__hash__, "__code__", None), "co_names", ()):
            object.__setattr__(built, _HASH_CACHE, None)
        return built

    def _stand_in(self, name: str, fields: Mapping[str, object], is_tuple: bool) -> type:
        """For a class that only a tool's or a nested workflow's own code defines, which replay skips."""
        module, qualname = name.split(":")
        make: Any = collections.namedtuple if is_tuple else dataclasses.make_dataclass
        kind: type = make(qualname.rpartition(".")[2], list(fields))
        kind.__qualname__, kind.__module__ = qualname.removeprefix(_MADE), module or self._namespace.get("__name__", "")
        return kind
