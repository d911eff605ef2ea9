"""Lists the values that a function captures, so that two versions of a workflow can be compared by them.

The function's code is left out, because a corrected tool should not cost a run the calls of it that had finished.
"""

import enum
import functools
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from atomic.authoring.context import Context
from atomic.authoring.definition import Workflow
from atomic.fork.code import is_users_file, names_in
from atomic.journal.classes import VERSION_MARK
from atomic.journal.codec import LenientCodec, plain
from atomic.journal.replay import digest
from atomic.values.errors import NotStorable
from atomic.values.records import Json

Captured = dict[tuple[str, str], str]
"""The hash of each value, by the function that uses it and the name by which it does."""

_PLAIN = (str, int, float, bool, type(None))
_CALLED = ("__init__", "__post_init__", "__call__")
"""The methods that run without being named."""
_ALLOWANCE = 500_000
"""How many items one replay looks at. The limit keeps a loop that captures an ever longer list linear."""
_ALLOWANCE_PER_STEP = 100
_DEEPEST = 30
_TEXT_PER_ITEM = 500


class _TooLarge(Exception):
    """The value is not compared."""


def changed_value(old: Captured, new: Captured) -> str | None:
    """Return the name of a value that differs between two versions, if one does.

    A name that only one version uses is a change of code, unless its value takes the place of one that has gone.
    """
    for key, hashed in new.items():
        if old.get(key, hashed) != hashed:
            return key[1]
    old_values = set(old.values())
    if old_values <= set(new.values()):
        return None
    return next((name for (_, name), hashed in new.items() if hashed not in old_values), None)


@functools.lru_cache(1024)
def _names_in(code: CodeType) -> frozenset[str]:
    """Return the globals and attributes that the code names, with those of the functions inside it."""
    return frozenset(names_in(code))


class CapturedValues:
    """Lists captured values during one replay.

    Args:
        own_modules: The names of the modules of the workflow's own source, wherever those are installed.
        deps: The host program's `ctx.deps`, which is never looked into.
    """

    def __init__(self, own_modules: frozenset[str], deps: object) -> None:
        self._own_modules = own_modules
        self._deps = deps
        self._codec = LenientCodec()
        self._allowance = _ALLOWANCE
        self._found: Captured = {}
        self._seen: set[object] = set()

    def of(self, function: Callable[..., Any], values: Mapping[str, object]) -> Captured:
        """Return these values, and those that the function or any of the user's functions that it uses captures."""
        self._allowance += _ALLOWANCE_PER_STEP
        self._found = {}
        self._seen = set()
        for name, value in {"its function": function, **values}.items():
            self._add("", name, value, frozenset())
        return self._found

    def _is_users(self, scope: Mapping[str, Any]) -> bool:
        """Return whether these globals are those of a module that the user may have edited."""
        if str(scope.get("__name__")).partition(VERSION_MARK)[0] in self._own_modules:
            return True
        file = scope.get("__file__")
        return isinstance(file, str) and is_users_file(file)

    def _is_users_class(self, kind: type) -> bool:
        module = sys.modules.get(kind.__module__)
        return module is None or self._is_users(vars(module))  # Only the user's modules ever leave `sys.modules`.

    def _add(self, user: str, name: str, value: object, used: frozenset[str]) -> None:
        """Add a value that the function `user` has under this name. `used` are the names in that function's code."""
        if isinstance(value, Workflow):
            value = value.function
        if value is self._deps and value is not None:
            return
        if isinstance(value, Context):
            for input_name, given in value.inputs.items() if "inputs" in used else ():
                self._add(user, input_name, given, used)
        elif isinstance(value, ModuleType | type):
            self._add_members(user, name, value, used)
        elif isinstance(value, functools.partial):
            self._add(user, name, value.func, used)
            for key, argument in (*enumerate(value.args), *value.keywords.items()):
                self._add(user, f"{name}[{key}]", argument, used)
        elif isinstance(value, MethodType):
            self._add(user, name, value.__func__, used)
            in_method = _names_in(value.__func__.__code__) if isinstance(value.__func__, FunctionType) else used
            self._add(user, "self", value.__self__, in_method)
        elif isinstance(value, BuiltinMethodType) and not isinstance(value.__self__, ModuleType | None):
            self._add(user, "self", value.__self__, used)
        elif isinstance(value, FunctionType) or hasattr(type(value), "cache_info"):
            self._add_function(value)
        elif not inspect.isroutine(value) and not inspect.isdatadescriptor(value):
            self._add_data(user, name, value, used)

    def _add_members(self, user: str, name: str, holder: ModuleType | type, used: frozenset[str]) -> None:
        """Add the members of one of the user's modules or classes that a function names."""
        if (holder, used) in self._seen:
            return
        self._seen.add((holder, used))
        scopes: list[Mapping[str, object]]
        if isinstance(holder, type):
            scopes = [vars(base) for base in reversed(holder.__mro__) if self._is_users_class(base)]
        elif self._is_users(vars(holder)):
            scopes = [vars(holder)]
        else:  # A package that is not the user's may still hold modules that are.
            scopes = [{key: each for key, each in vars(holder).items() if isinstance(each, ModuleType)}]
        members = {key: member for scope in scopes for key, member in scope.items() if key in used or key in _CALLED}
        for key, member in members.items():
            if isinstance(member, staticmethod | classmethod):
                member = member.__func__
            elif isinstance(member, property):
                member = member.fget
            self._add(user, f"{name}.{key}", member, used)
            if isinstance(holder, type) and isinstance(member, FunctionType):
                self._add_members(member.__qualname__, name, holder, _names_in(member.__code__))

    def _add_function(self, function: Any) -> None:
        if function in self._seen:
            return
        self._seen.add(function)
        if wrapped := getattr(function, "__wrapped__", None):
            self._add("", "its function", wrapped, frozenset())
        if not isinstance(function, FunctionType) or not self._is_users(function.__globals__):
            return
        used = _names_in(function.__code__)
        for name, value in _variables_of(function, used):
            self._add(function.__qualname__, name, value, used)

    def _add_data(self, user: str, name: str, value: object, used: frozenset[str]) -> None:
        try:
            self._found[user, name] = digest(self._describe(value, used, 0))
        except _TooLarge:
            self._found.pop((user, name), None)

    def _describe(self, value: Any, used: frozenset[str], depth: int) -> Json:
        """Return a value as data that is the same in both versions, unless the value differs."""
        self._allowance -= 1 + (len(value) // _TEXT_PER_ITEM if isinstance(value, str | bytes) else 0)
        if self._allowance < 0 or depth > _DEEPEST:
            self._allowance = max(self._allowance, 0)
            raise _TooLarge
        if type(value) in (list, dict, tuple, set) and len(value) > self._allowance // 2:  # Small values keep a share.
            raise _TooLarge
        kind = type(value)

        def describe(inner: object) -> Json:
            return self._describe(inner, used, depth + 1)

        if kind in _PLAIN:
            return ascii(value)
        if value is self._deps or value is os.environ or isinstance(value, Context):
            return None
        if isinstance(value, enum.Enum):
            return describe(value.value)
        if isinstance(value, Mapping):
            return sorted(digest([describe(key), describe(item)]) for key, item in value.items())
        if isinstance(value, list | tuple):
            return [describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(digest(describe(item)) for item in value)
        if isinstance(value, re.Pattern):
            return describe((value.pattern, value.flags))
        if isinstance(value, ModuleType | type | FunctionType | Workflow):
            self._add("", getattr(value, "__qualname__", "a module"), value, used)
            return None
        if self._is_users_class(kind) or kind is SimpleNamespace:
            self._add_members("", kind.__name__, kind, used)
            return describe(_attributes_of(value))
        try:
            return plain(self._codec.encode(value))  # A path as itself, and a connection as its type's name.
        except NotStorable:
            raise _TooLarge from None


def _variables_of(function: FunctionType, used: frozenset[str]) -> Iterator[tuple[str, object]]:
    """Yield the names and values of the globals that a function uses, of its closure, and of its defaults."""
    code = function.__code__
    scope = function.__globals__
    yield from ((name, scope[name]) for name in sorted(used) if name in scope and not name.startswith("__"))
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            value = cell.cell_contents
        except ValueError:  # The variable has not been assigned yet.
            continue
        yield name, value
    yield from zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False)
    yield from (function.__kwdefaults__ or {}).items()


def _attributes_of(instance: object) -> dict[str, object]:
    """Return an instance's attributes, both those in its `__dict__` and those in slots."""
    members = (member for base in type(instance).__mro__ for member in vars(base).items())
    slots = [name for name, member in members if inspect.ismemberdescriptor(member) and not name.startswith("__")]
    return {name: getattr(instance, name, None) for name in (*getattr(instance, "__dict__", ()), *slots)}
