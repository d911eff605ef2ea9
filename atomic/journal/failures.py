"""Exceptions as the journal keeps them, and as replay raises them again."""

import contextlib
import os
import traceback
from collections.abc import Iterator
from typing import Any

from atomic.journal.codec import Codec
from atomic.journal.events import Failure
from atomic.values import limits
from atomic.values.errors import AtomicError, NotStorable, StepFailed
from atomic.values.records import Json, dump
from atomic.values.secrets import error_text
from atomic.values.sizes import expands_past

_STEPS = "__atomic_steps__"
_ATOMIC = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MACHINERY = (f"{os.sep}trio{os.sep}", f"{os.sep}outcome{os.sep}", f"{os.sep}contextlib.py")
_ASYNCIO_SIGNS = ("no running event loop", "no current event loop", "trio.run received unrecognized yield")
_ASYNCIO_ADVICE = (
    "This code needs asyncio, and a workflow runs on Trio. "
    "Put it in an async function, and call that with `await ctx.tool(name, atomic.aio.tool(function), *args)`."
)
_MOST_LINKS = 8
_MOST_MEMBERS = 100


def _users_frames(error: BaseException) -> str:
    """A built-in workflow's frames count as the user's, unless the error explains itself."""

    def is_ours(file: str) -> bool:
        ours = file.startswith(_ATOMIC) and (isinstance(error, AtomicError) or not file.startswith(_ATOMIC + "builtin"))
        return ours or any(part in file for part in _MACHINERY)

    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_ours(frame.filename)]
    return "".join(traceback.format_list(frames))


def summary(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "\n".join([f"{error.message}:", *(f"- {summary(each)}" for each in error.exceptions[:_MOST_MEMBERS])])
    if isinstance(error, AtomicError):
        return str(error)
    if isinstance(error, RuntimeError | TypeError) and any(sign in _text(error) for sign in _ASYNCIO_SIGNS):
        return _ASYNCIO_ADVICE
    return f"{type(error).__name__}: {_text(error)}".removesuffix(": ")


def _text(error: BaseException) -> str:
    if expands_past(error.args, limits.VALUE_BYTES // 16, count_text=False):
        return "<too large to show>"
    try:
        return str(error)
    except Exception:
        return ""


def failure_of(error: BaseException, codec: Codec | None = None) -> Failure:
    """With a codec, the failure can be raised again."""
    code = error.code if isinstance(error, AtomicError) else "error"
    kept = _pack(error, codec, _MOST_LINKS) if codec else None
    return Failure(code, error_text(summary(error)), error_text(_users_frames(error)), kept)


def _scrub(value: Any) -> Any:
    if type(value) is str:
        return error_text(value)
    if type(value) is bytes:
        return error_text(value.decode("latin-1")).encode("latin-1", errors="replace")
    if type(value) in (list, tuple):
        return type(value)(map(_scrub, value))
    return {key: _scrub(item) for key, item in value.items()} if type(value) is dict else value


def _keep(value: object, codec: Codec) -> Json:
    """Raises `NotStorable` for what is too large, or holds a secret where it cannot be removed."""
    if expands_past(value, 8 * limits.ERROR_TEXT_CHARACTERS, count_text=False):  # A long text is cut, and not left out.
        raise NotStorable
    encoded = codec.encode(_scrub(value))
    if type(value) not in (str, bytes, list, tuple, dict) and error_text(text := dump(encoded).decode()) != text:
        raise NotStorable
    if len(dump(encoded)) > 8 * limits.ERROR_TEXT_CHARACTERS:
        raise NotStorable
    return encoded


def _pack(error: BaseException, codec: Codec, links: int) -> Json:
    state = object.__getstate__(error) or {}
    attributes = {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else state
    kept: Json = {"class": codec.name_of(type(error)), "text": error_text(_text(error)), "args": [], "attributes": {}}
    kept["bases"] = [codec.name_of(base) for base in type(error).__mro__[1:] if issubclass(base, Exception)]
    for name, value in attributes.items():  # type: ignore[attr-defined]
        with contextlib.suppress(NotStorable, RecursionError):
            if name != _STEPS:
                kept["attributes"][name] = _keep(value, codec)
    for argument in OSError.__reduce__(error)[1] if isinstance(error, OSError) else error.args:
        try:
            kept["args"].append(_keep(argument, codec))
        except (NotStorable, RecursionError):
            kept["args"].append(f"<{type(argument).__qualname__}>")
    if isinstance(error, BaseExceptionGroup):
        kept["members"] = [_pack(each, codec, links - 1) for each in error.exceptions[:_MOST_MEMBERS]]
    if hasattr(error, "from_exception_data"):
        kept["invalid"] = _pack_invalid(error, codec)
    if error.__cause__ and links > 0:
        kept["cause"] = _pack(error.__cause__, codec, links - 1)
    return kept


def _pack_invalid(error: Any, codec: Codec) -> Json:
    """Pydantic's `ValidationError` is written in Rust, and keeps its state outside its attributes."""
    mistakes = []
    for each in error.errors()[:_MOST_MEMBERS]:
        mistakes.append([_keep([each["type"], each["msg"], each["loc"]], codec), None])
        with contextlib.suppress(NotStorable, RecursionError):
            mistakes[-1][1] = _keep(each["input"], codec)
    return [error.title, mistakes]


def _unpack_invalid(kind: Any, title: str, mistakes: list[Any]) -> Exception:
    from pydantic_core import PydanticCustomError

    lines = [
        {"type": PydanticCustomError(name, text), "loc": place, "input": given}
        for (name, text, place), given in mistakes
    ]
    return kind.from_exception_data(title, lines)  # type: ignore[no-any-return]


def _unpack(kept: Json, codec: Codec) -> Exception:
    """Skips the class's own `__init__`, whose parameters need not match its `args`."""
    kind: Any = Exception
    for name in reversed([kept["class"], *kept["bases"]]):
        with contextlib.suppress(NotStorable):
            kind = codec.find(name)
    args = codec.decode(kept["args"])
    if "members" in kept:
        args = [args[0], [_unpack(member, codec) for member in kept["members"]]]

    def build(kind: Any) -> Exception:
        builtin: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
        error: Exception = builtin.__new__(kind, *args)
        builtin.__init__(error, *args)
        for name, value in kept["attributes"].items():
            object.__setattr__(error, name, codec.decode(value))
        return error

    try:
        if "invalid" in kept:
            error = _unpack_invalid(kind, *codec.decode(kept["invalid"]))
        elif _text(error := build(kind)) != kept["text"]:  # Its `__str__` needs something that could not be stored.
            error = build(type(kind.__name__, (kind,), {"__str__": lambda _: kept["text"]}))
    except Exception:  # A class written in C may allow neither.
        error = _nearest_buildable(kind, kept["text"])
    if "cause" in kept:
        BaseException.__setattr__(error, "__cause__", _unpack(kept["cause"], codec))
    return error


def _nearest_buildable(kind: Any, text: str) -> Exception:
    for base in kind.__mro__:
        with contextlib.suppress(Exception):
            if issubclass(base, Exception):
                return base(text)  # type: ignore[no-any-return]
    return Exception(text)


def error_of(failure: Failure, codec: Codec, step: int) -> Exception:
    """The exception that the body sees, the first time and on replay alike."""
    error = _unpack(failure.exception, codec) if failure.exception else StepFailed(failure.message, failure.code)
    vars(error)[_STEPS] = [step]
    return error


def stand_for(error: BaseException, other: BaseException) -> None:
    """`error` is raised in place of `other`, so if it ends the run, resume tries the steps of both again."""
    vars(error).setdefault(_STEPS, []).extend(failed_steps(other))


def failed_steps(error: BaseException, *, implicit: bool = False) -> Iterator[int]:
    """The steps whose errors are in this one, through groups and causes. `implicit` follows `__context__` too."""
    pending, seen = [error], set()
    while pending:
        error = pending.pop()
        if id(error) in seen:
            continue
        seen.add(id(error))
        if vars(error).get(_STEPS):
            yield from vars(error)[_STEPS]
        elif implicit and error.__context__:
            pending.append(error.__context__)
        pending += reversed(error.exceptions) if isinstance(error, BaseExceptionGroup) else ()
        pending += [error.__cause__] if error.__cause__ else []
