"""Turns exceptions into the failures that the journal keeps, and failures into the exceptions that replay raises."""

import contextlib
import os
import traceback
from collections.abc import Iterator
from typing import Any

from atomic.journal.codec import Codec
from atomic.journal.events import RecordedError
from atomic.values import limits
from atomic.values.errors import AtomicError, NotStorable, StepFailed
from atomic.values.records import Json, dump
from atomic.values.secrets import error_text
from atomic.values.sizes import expands_past

_FAILED_STEPS = "__atomic_steps__"
"""The attribute of an exception that lists the steps whose failure it is."""
_ATOMIC_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_HIDDEN_LIBRARIES = (f"{os.sep}trio{os.sep}", f"{os.sep}outcome{os.sep}", f"{os.sep}contextlib.py")
_ASYNCIO_SIGNS = ("no running event loop", "no current event loop", "trio.run received unrecognized yield")
_ASYNCIO_ADVICE = (
    "This code needs asyncio, and a workflow runs on Trio. "
    "Put it in an async function, and call that with `await ctx.tool(name, atomic.aio.tool(function), *args)`."
)
_MOST_CAUSES = 8
_MOST_MEMBERS = 100


def _users_frames(error: BaseException) -> str:
    """Return an error's traceback without the frames of Atomic and Trio.

    The frames of a built-in workflow count as the user's, unless the error is Atomic's own and so explains itself.
    """

    def is_hidden(file: str) -> bool:
        if any(part in file for part in _HIDDEN_LIBRARIES):
            return True
        if file.startswith(_ATOMIC_FOLDER + "builtin"):
            return isinstance(error, AtomicError)
        return file.startswith(_ATOMIC_FOLDER)

    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_hidden(frame.filename)]
    return "".join(traceback.format_list(frames))


def summary(error: BaseException) -> str:
    """Return what a person is told of an error: its type and message, with a line for each member of a group."""
    if isinstance(error, BaseExceptionGroup):
        return "\n".join([f"{error.message}:", *(f"- {summary(each)}" for each in error.exceptions[:_MOST_MEMBERS])])
    if isinstance(error, AtomicError):
        return str(error)
    if isinstance(error, RuntimeError | TypeError) and any(sign in _message(error) for sign in _ASYNCIO_SIGNS):
        return _ASYNCIO_ADVICE
    return f"{type(error).__name__}: {_message(error)}".removesuffix(": ")


def _message(error: BaseException) -> str:
    """Return `str(error)`, unless that fails or would be enormous."""
    if expands_past(error.args, limits.VALUE_BYTES // 16, count_text=False):
        return "<too large to show>"
    try:
        return str(error)
    except Exception:
        return ""


def failure_of(error: BaseException, codec: Codec | None = None) -> RecordedError:
    """Return the record of an error, without anything that looks like a secret.

    With a codec it also holds the exception itself, so that `error_of` can raise it again.
    """
    code = error.code if isinstance(error, AtomicError) else "error"
    if not isinstance(code, str):  # A user's own error may have a number, such as an HTTP status.
        code = str(code)
    packed = _pack(error, codec, _MOST_CAUSES) if codec else None
    return RecordedError(code, error_text(summary(error)), error_text(_users_frames(error)), packed)


def _without_secrets(value: Any) -> Any:
    """Return plain data with `error_text` applied to each of its texts. Other values are returned as they are."""
    if type(value) is str:
        return error_text(value)
    if type(value) is bytes:
        return error_text(value.decode("latin-1")).encode("latin-1", errors="replace")
    if type(value) in (list, tuple):
        return type(value)(map(_without_secrets, value))
    if type(value) is dict:
        return {key: _without_secrets(item) for key, item in value.items()}
    return value


def _encode_safely(value: object, codec: Codec) -> Json:
    """Encode an argument or an attribute of an exception.

    Raises `NotStorable` if it is too large, or holds a secret in a place from which that cannot be removed.
    """
    limit = 8 * limits.ERROR_TEXT_CHARACTERS
    if expands_past(value, limit, count_text=False):  # A long text is cut, and not left out.
        raise NotStorable
    encoded = codec.encode(_without_secrets(value))
    written = dump(encoded)
    if len(written) > limit:
        raise NotStorable
    if type(value) not in (str, bytes, list, tuple, dict):
        text = written.decode()
        if error_text(text) != text:
            raise NotStorable
    return encoded


def _attributes_of(error: BaseException) -> dict[str, object]:
    """Return an exception's attributes, both those in its `__dict__` and those in slots."""
    state: Any = object.__getstate__(error) or {}
    if isinstance(state, tuple):
        in_dict, in_slots = state
        return {**(in_dict or {}), **in_slots}
    return dict(state)


def _pack(error: BaseException, codec: Codec, causes_left: int) -> Json:
    """Return an exception as JSON data, with as much of its state as can be stored."""
    name_of = codec.classes.name_of
    packed: Json = {
        "class": name_of(type(error)),
        "text": error_text(_message(error)),
        "args": [],
        "attributes": {},
        "bases": [name_of(base) for base in type(error).__mro__[1:] if issubclass(base, Exception)],
    }
    for name, value in _attributes_of(error).items():
        if name != _FAILED_STEPS:
            with contextlib.suppress(NotStorable, RecursionError):
                packed["attributes"][name] = _encode_safely(value, codec)

    # The `args` of an `OSError` lack its file names.
    arguments = OSError.__reduce__(error)[1] if isinstance(error, OSError) else error.args
    for argument in arguments:
        try:
            packed["args"].append(_encode_safely(argument, codec))
        except (NotStorable, RecursionError):
            packed["args"].append(f"<{type(argument).__qualname__}>")
    if isinstance(error, BaseExceptionGroup):
        packed["members"] = [_pack(each, codec, causes_left - 1) for each in error.exceptions[:_MOST_MEMBERS]]
    if hasattr(error, "from_exception_data"):
        packed["invalid"] = _pack_validation_error(error, codec)
    if error.__cause__ and causes_left > 0:
        packed["cause"] = _pack(error.__cause__, codec, causes_left - 1)
    return packed


def _pack_validation_error(error: Any, codec: Codec) -> Json:
    """Return the state of pydantic's `ValidationError`, which is written in Rust and has it in no attribute."""
    mistakes = []
    for each in error.errors()[:_MOST_MEMBERS]:
        description = _encode_safely([each["type"], each["msg"], each["loc"]], codec)
        try:
            given = _encode_safely(each["input"], codec)
        except (NotStorable, RecursionError):
            given = None
        mistakes.append([description, given])
    return [error.title, mistakes]


def _unpack_validation_error(kind: Any, title: str, mistakes: list[Any]) -> Exception:
    from pydantic_core import PydanticCustomError  # Pydantic is optional.

    lines = [
        {"type": PydanticCustomError(name, text), "loc": place, "input": given}
        for (name, text, place), given in mistakes
    ]
    return kind.from_exception_data(title, lines)  # type: ignore[no-any-return]


def _unpack(packed: Json, codec: Codec) -> Exception:
    """Rebuild an exception, as its own class or as the nearest base class that still exists.

    The class's own `__init__` is skipped, because its parameters need not match the exception's `args`.
    """
    kind: Any = Exception
    for name in reversed([packed["class"], *packed["bases"]]):
        with contextlib.suppress(NotStorable):
            kind = codec.classes.find(name)
    args = codec.decode(packed["args"])
    if "members" in packed:
        args = [args[0], [_unpack(member, codec) for member in packed["members"]]]

    def build(kind: Any) -> Exception:
        builtin: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
        error: Exception = builtin.__new__(kind, *args)
        builtin.__init__(error, *args)
        for name, value in packed["attributes"].items():
            object.__setattr__(error, name, codec.decode(value))
        return error

    try:
        if "invalid" in packed:
            error = _unpack_validation_error(kind, *codec.decode(packed["invalid"]))
        else:
            error = build(kind)
            if _message(error) != packed["text"]:  # Its `__str__` needs something that could not be stored.
                error = build(type(kind.__name__, (kind,), {"__str__": lambda _: packed["text"]}))
    except Exception:  # A class written in C may allow neither.
        error = _nearest_buildable(kind, packed["text"])
    if "cause" in packed:
        BaseException.__setattr__(error, "__cause__", _unpack(packed["cause"], codec))
    return error


def _nearest_buildable(kind: Any, text: str) -> Exception:
    """Return an exception with this text, of the nearest of `kind` and its bases that takes a text alone."""
    for base in kind.__mro__:
        with contextlib.suppress(Exception):
            if issubclass(base, Exception):
                return base(text)  # type: ignore[no-any-return]
    return Exception(text)


def error_of(failure: RecordedError, codec: Codec, step: int) -> Exception:
    """Return the exception that the body sees for a step's failure, the first time and on replay alike."""
    error = _unpack(failure.exception, codec) if failure.exception else StepFailed(failure.message, failure.code)
    vars(error)[_FAILED_STEPS] = [step]
    return error


def stand_for(error: BaseException, other: BaseException) -> None:
    """Note that `error` is raised in place of `other`. If it ends the run, resume tries the steps of both again."""
    vars(error).setdefault(_FAILED_STEPS, []).extend(failed_steps(other))


def failed_steps(error: BaseException, *, implicit: bool = False) -> Iterator[int]:
    """Yield the index of each step whose error is this one, or is among its members or its causes.

    With `implicit`, an error that was being handled when another was raised counts too.
    """
    pending = [error]
    seen = set()
    while pending:
        error = pending.pop()
        if id(error) in seen:
            continue
        seen.add(id(error))
        if vars(error).get(_FAILED_STEPS):
            yield from vars(error)[_FAILED_STEPS]
        elif implicit and error.__context__:
            pending.append(error.__context__)
        if isinstance(error, BaseExceptionGroup):
            pending.extend(reversed(error.exceptions))
        if error.__cause__:
            pending.append(error.__cause__)
