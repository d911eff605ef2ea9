"""Users' classes in the journal: their names, how they are found again, and how their instances are rebuilt."""

import builtins
import collections
import contextlib
import dataclasses
import functools
import importlib
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple

import attrs

from atomic.values.errors import NotStorable
from atomic.values.type_hints import is_pydantic

_LOCAL = "<locals>"
_UNBOUND = f"{_LOCAL}."
"""Marks a class that a call made, such as `namedtuple(…)`, and that its module has no name for."""
VERSION_MARK = "@"
"""In the name of a module of stored code, this comes between the name that it had and the hash of its version."""
_HASH_CACHE = "_attrs_cached_hash"
"""The attribute in which an attrs class with `cache_hash=True` keeps its hash."""

RecordShape = tuple[str, tuple[str, ...]]
"""The stored name of a record's class, and the names of its fields."""

_MODULES_NOW = {
    "atomic.system.worktrees": "atomic.workspace.worktrees",
    "atomic.control.intercom.letters": "atomic.intercom.errors",
    "atomic.control.messaging": "atomic.intercom.messages",
}
"""Atomic's own classes keep their stored names when they move, because the hash of a request covers those names."""
_STORED_MODULES = {now: stored for stored, now in _MODULES_NOW.items()}


class Misfit(NamedTuple):
    """A recorded value whose class is no longer what it was."""

    name: str
    """The class's stored name."""
    problem: str
    """What follows "the result" in a sentence that says so."""
    fields: list[str] | None = None
    """The fields that the class has now, if an instance can still be built."""
    loses_data: bool = False
    """Whether the class lacks a field that was recorded."""


def _module_name(kind: type) -> str:
    """Return the name of a class's module, which is the same whether or not that is stored code."""
    return kind.__module__.partition(VERSION_MARK)[0]


def _subclasses(base: type) -> Iterator[type]:
    """Yield every class that derives from `base`, the newest first."""
    direct: list[type] = type.__subclasses__(base)
    for kind in reversed(direct):
        yield kind
        yield from _subclasses(kind)


def _classes_in_callers() -> Iterator[type]:
    """Yield the classes that the calling code has in its local variables, nearest first."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals is not globals():
            yield from (value for value in list(frame.f_locals.values()) if isinstance(value, type))
        frame = frame.f_back


def undeclared_attributes(record: object, fields: tuple[str, ...]) -> dict[str, object]:
    """Return a record's attributes that are not fields, such as one that `__post_init__` set.

    Cached values are left out, because they are computed again when they are needed.
    """
    attributes = getattr(record, "__dict__", {})
    if len(attributes) <= len(fields):
        return {}
    return {
        name: attributes[name]
        for name in attributes.keys() - {*fields, _HASH_CACHE, "__orig_class__"}
        if not isinstance(getattr(type(record), name, None), functools.cached_property)
    }


def _field_names(kind: Any, asked_only: bool) -> Sequence[str] | None:
    """Return the fields of an attrs class, a dataclass or a named tuple, or `None` for any other class."""
    if attrs.has(kind):
        return [field.name for field in attrs.fields(kind) if field.metadata.get("asked", True) or not asked_only]
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if issubclass(kind, tuple):
        return getattr(kind, "_fields", None)
    return None


def _defaults(kind: Any, names: Sequence[str]) -> Iterator[tuple[str, object]]:
    """Yield the defaults of those of these fields that have one. A named tuple or a pydantic model fills in its own."""
    for name in names:
        if attrs.has(kind):
            default: Any = attrs.fields_dict(kind)[name].default
            if hasattr(default, "factory") and not default.takes_self:
                yield name, default.factory()
            elif default is not attrs.NOTHING and not hasattr(default, "factory"):
                yield name, default
        elif dataclasses.is_dataclass(kind):
            field = kind.__dataclass_fields__[name]
            if field.default_factory is not dataclasses.MISSING:
                yield name, field.default_factory()
            elif field.default is not dataclasses.MISSING:
                yield name, field.default


def _caches_hash(kind: type) -> bool:
    """Return whether attrs wrote the class a `__hash__` that expects to find its cache on the instance."""
    code = getattr(kind.__hash__, "__code__", None)
    return code is not None and _HASH_CACHE in code.co_names


class ClassIndex:
    """Gives classes the names under which they are stored, and finds a class by its stored name.

    A name is `module:QualifiedName`. `namespace` is the globals of the workflow's own module. That module may have
    another name in the next process, so its classes are stored as `:QualifiedName` and looked up in `namespace`.

    `on_misfit` is told of each recorded value whose class has changed or gone.
    """

    def __init__(
        self, namespace: Mapping[str, Any] | None = None, on_misfit: Callable[[Misfit], None] | None = None
    ) -> None:
        self._namespace = namespace or {}
        self.on_misfit = on_misfit
        self._fields: dict[type, set[str]] = {}
        """For each class that has been built, the fields of a record that fitted it."""
        self._known: dict[str, type] = {}
        self._ambiguous: dict[str, None] = {}
        """Names that a function has given to several classes, one in each of its calls."""
        self._shapes: dict[type, RecordShape | None] = {}

    def name_of(self, kind: type) -> str:
        """Return a class's stored name, and remember the class for `find`."""
        module = "" if kind.__module__ == self._namespace.get("__name__") else _module_name(kind)
        module = _STORED_MODULES.get(module, module)
        qualname = kind.__qualname__
        if _LOCAL not in qualname and self._look_up(module, qualname) is None:
            qualname = _UNBOUND + qualname
        name = f"{module}:{qualname}"
        if self._known.setdefault(name, kind) is not kind:
            self._ambiguous[name] = None
        return name

    def shape_of(self, kind: Any, asked_only: bool) -> RecordShape | None:
        """Return the shape of an attrs class, a dataclass or a named tuple, or `None` for any other class.

        `asked_only` leaves out the fields that are marked `asked: False`, because they differ on replay. The answer is
        cached by class alone, so every call on one index must pass the same value.
        """
        if kind not in self._shapes:
            fields = _field_names(kind, asked_only)
            self._shapes[kind] = None if fields is None else (self.name_of(kind), tuple(fields))
        return self._shapes[kind]

    def _look_up(self, module: str, qualname: str) -> type | None:
        """Return the class that a module has under this name, if any. The empty module is the workflow's own."""
        module = _MODULES_NOW.get(module, module)
        first, *rest = qualname.split(".")
        with contextlib.suppress(ImportError, LookupError, AttributeError):
            if module:
                outermost = getattr(self._import(module), first)
            else:
                outermost = self._namespace[first]
            found = functools.reduce(getattr, rest, outermost)
            if isinstance(found, type):
                return found
        return None

    def _import(self, module: str) -> object:
        """Return the module that the workflow gets under this name. Another version of it may get another."""
        own_builtins = self._namespace.get("__builtins__")
        if isinstance(own_builtins, dict) and own_builtins is not vars(builtins):
            return own_builtins["__import__"](module, self._namespace, None, ("__name__",), 0)
        return sys.modules.get(module) or importlib.import_module(module)

    def _has_module(self, module: str) -> bool:
        """Return whether the workflow can import this module. A stored `__main__` may be another program's."""
        try:
            return module != "__main__" and bool(self._import(module) if module else self._namespace)
        except ImportError:
            return False

    def find(self, name: str) -> Any:
        """Return the class with this stored name. Raises `NotStorable` if there no longer is one."""
        if name in self._known and name not in self._ambiguous:
            return self._known[name]
        module, qualname = name.split(":", 1)
        if _LOCAL not in qualname:
            found = self._look_up(module, qualname)
            if found:
                return self._known.setdefault(name, found)

        # No module has a name for it, so it is sought among the classes that exist, the likeliest first.
        module_name = module or self._namespace.get("__name__")
        remembered = [self._known[name]] if name in self._known else []
        wanted = qualname.removeprefix(_UNBOUND)
        candidates: Iterable[type] = itertools.chain(_classes_in_callers(), remembered, _subclasses(object))
        if _LOCAL not in qualname and "[" not in qualname and self._has_module(module):
            candidates = remembered  # Its module has lost it, so any other is that of an earlier version.
        for kind in candidates:
            if kind.__qualname__ == wanted and module_name in (kind.__module__, _module_name(kind)):
                return kind
        if "[" in name:  # A pydantic generic, such as `Page[int]`, that only skipped code has spelled out.
            return self.find(name.partition("[")[0].replace(f":{_UNBOUND}", ":"))
        if self.on_misfit and _LOCAL not in qualname:
            self.on_misfit(Misfit(name, f"holds a {qualname}, which is no longer defined"))
        raise NotStorable(f"The journal holds a {qualname}, and {module_name or 'the workflow'} no longer defines it.")

    def build(self, name: str, fields: dict[str, object], more: dict[str, Any], is_tuple: bool) -> object:
        """Return an instance of a stored class, without calling `__init__`, whose converters have already run once.

        `more` holds a record's undeclared attributes or, for a pydantic model, its private attributes and the names of
        the fields that were given.
        """
        try:
            kind = self.find(name)
        except NotStorable:
            if _LOCAL not in name:
                raise
            kind = self._known[name] = self._substitute(name, fields, is_tuple)
        if fields.keys() != self._fields.get(kind):
            fields = self._fitted(name, kind, fields)
        if issubclass(kind, tuple):
            return kind(**fields)
        if is_pydantic(kind):
            model = kind.model_construct(_fields_set=set(more["given"]), **fields)
            if more["private"]:
                model.__pydantic_private__.update(more["private"])
            return model
        built = object.__new__(kind)
        if more:
            fields = fields | more
        for field, value in fields.items():
            object.__setattr__(built, field, value)
        if _caches_hash(kind):
            object.__setattr__(built, _HASH_CACHE, None)
        return built

    def _fitted(self, name: str, kind: Any, recorded: dict[str, object]) -> dict[str, object]:
        """Return a record's fields as its class has them now, and report it if they differ."""
        declared = list(kind.model_fields if is_pydantic(kind) else _field_names(kind, asked_only=False) or recorded)
        takes_any = is_pydantic(kind) and kind.model_config.get("extra") == "allow"
        lost = [] if takes_any else [field for field in recorded if field not in declared]
        added = [field for field in declared if field not in recorded]
        if not (lost or added):
            self._fields[kind] = set(recorded)
            return recorded
        is_atomics = kind.__module__.startswith("atomic.") and not kind.__module__.startswith("atomic.builtin.")
        if self.on_misfit and not is_atomics and name not in self._ambiguous:
            was, now = ", ".join(recorded) or "none", ", ".join(declared) or "none"
            problem = f"holds a {kind.__name__} with the fields {was}, and that class now has {now}"
            self.on_misfit(Misfit(name, problem, declared, loses_data=bool(lost)))
        return {field: value for field, value in recorded.items() if field not in lost} | dict(_defaults(kind, added))

    def _substitute(self, name: str, fields: Mapping[str, object], is_tuple: bool) -> type:
        """Make a class with these fields, in place of one that is defined only inside a step that replay skips."""
        module, qualname = name.split(":")
        make: Any = collections.namedtuple if is_tuple else dataclasses.make_dataclass
        kind: type = make(qualname.rpartition(".")[2], list(fields))
        kind.__qualname__ = qualname.removeprefix(_UNBOUND)
        kind.__module__ = module or self._namespace.get("__name__", "")
        return kind
