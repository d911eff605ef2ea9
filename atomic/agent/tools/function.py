"""Makes a tool from a plain typed function."""

import functools
import inspect
import re
import typing
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

import attrs
import msgspec
import trio

from atomic.agent.tools.protocol import Call, Output, Tool, ToolError
from atomic.models.protocol import ToolSpec
from atomic.values import checking
from atomic.values.errors import InvalidInput
from atomic.values.exits import carrying_exits, describe_exit, is_failure
from atomic.values.messages import Image, Text
from atomic.values.records import Json, camel, dump
from atomic.values.spelling import did_you_mean
from atomic.values.storable import check_expansion
from atomic.values.type_hints import is_pydantic, is_union


@attrs.frozen
class _Parameter:
    name: str
    kind: Any
    description: str
    default: object

    @classmethod
    def of(cls, parameter: inspect.Parameter) -> "_Parameter":
        kind, notes = Any if parameter.annotation is parameter.empty else parameter.annotation, []
        if typing.get_origin(kind) is typing.Annotated:
            kind, *notes = typing.get_args(kind)
        return cls(parameter.name, kind, " ".join(n for n in notes if isinstance(n, str)), parameter.default)

    @property
    def required(self) -> bool:
        return self.default is inspect.Parameter.empty


@attrs.frozen
class _Interface:
    offered: Mapping[str, _Parameter]
    """By the name that the model uses."""
    call_names: tuple[str, ...]
    schema: Json


@attrs.frozen
class _FunctionTool:
    spec: ToolSpec
    concurrent: bool
    fn: Callable[..., Any]
    interface: _Interface

    async def __call__(self, call: Call) -> Output:
        try:
            return await self._run(call)
        except BaseException as error:
            if isinstance(error, Exception) or not is_failure(error):
                raise
            raise ToolError(f"{self.spec.name} {describe_exit(error)}.") from error

    async def _run(self, call: Call) -> Output:
        arguments = self._checked(call.arguments)
        if inspect.iscoroutinefunction(self.fn):
            result = self.fn(**arguments, **dict.fromkeys(self.interface.call_names, call))
        else:
            call = attrs.evolve(call, progress=_from_any_thread(call.progress))
            work = functools.partial(self.fn, **arguments, **dict.fromkeys(self.interface.call_names, call))

            def in_thread() -> tuple[Any]:  # The tuple lets a plain function return a coroutine.
                with carrying_exits():
                    return (work(),)

            [result] = await trio.to_thread.run_sync(in_thread, abandon_on_cancel=True)
        return _output(await result if inspect.isawaitable(result) else result)

    def _checked(self, given: Mapping[str, Json]) -> dict[str, Any]:
        offered = self.interface.offered
        problems = [
            f"There is no parameter {key!r}.{did_you_mean(key, offered)}" for key in given if key not in offered
        ]
        arguments = {}
        for key, parameter in offered.items():
            if key in given:
                try:
                    arguments[parameter.name] = checking.check(given[key], parameter.kind, key)
                except InvalidInput as error:
                    problems.append(str(error))
            elif parameter.required:
                problems.append(f"{key}: is required")
        if problems:
            raise ToolError("\n".join([f"{self.spec.name} was not run, because its arguments are wrong.", *problems]))
        return arguments


def function_tool(
    fn: Callable[..., Any], *, name: str | None = None, concurrent: bool = False, camel_case: bool = False
) -> Tool:
    """The docstring describes the tool, and `Annotated[T, "text"]` a parameter. One of type `Call` gets the call.

    A sync function runs in a thread, which is abandoned if the call is cancelled. The result may be an `Output`, text,
    an `Image`, or any data, which the model gets as JSON. `camel_case` offers `old_text` as `oldText`.
    """
    named = fn.func if isinstance(fn, functools.partial) else fn
    name = name or getattr(named, "__name__", type(named).__name__)
    if not re.fullmatch(r"[\w-]{1,64}", name, re.ASCII):
        raise InvalidInput(f"A tool cannot be named {name!r}. Use at most 64 letters, digits, hyphens and underscores.")
    try:
        interface = _of_method(fn.__func__, camel_case) if inspect.ismethod(fn) else _interface(fn, camel_case)
    except (InvalidInput, NameError, TypeError) as error:
        raise InvalidInput(f"{name} cannot be a tool: {error}") from None
    doc = _doc_of(fn.__func__) if inspect.ismethod(fn) else inspect.getdoc(named)
    return _FunctionTool(ToolSpec(name, doc or "", interface.schema), concurrent, fn, interface)


_doc_of = functools.lru_cache(256)(inspect.getdoc)


@functools.lru_cache(256)
def _of_method(function: Callable[..., Any], camel_case: bool) -> _Interface:
    """Worked out once, because every stage makes the same tools from its own objects."""
    return _interface(functools.partial(function, None), camel_case)


def _interface(fn: Callable[..., Any], camel_case: bool) -> _Interface:
    bound = fn.keywords if isinstance(fn, functools.partial) else {}
    offered, call_names = {}, []
    for name, parameter in inspect.signature(fn, eval_str=True).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise InvalidInput(f"a model passes each argument by its name, and cannot pass {parameter}.")
        if parameter.annotation is Call:
            call_names.append(name)
        elif name not in bound:
            offered[camel(name) if camel_case else name] = _Parameter.of(parameter)
    return _Interface(offered, tuple(call_names), _schema(offered))


def _schema(offered: Mapping[str, _Parameter]) -> Json:
    properties: dict[str, Json] = {}
    definitions: dict[str, Json] = {}
    for key, parameter in offered.items():
        kind = parameter.kind
        if parameter.default is None and is_union(kind):  # Leaving it out says the same as null.
            kind = typing.Union[tuple(m for m in typing.get_args(kind) if m is not type(None))]  # noqa: UP007
        schema = properties[key] = dict(checking.json_schema(kind))
        definitions |= schema.pop("$defs", {})
        if set(map(type, schema.get("enum", ()))) == {str}:  # Some providers refuse a choice that has no type.
            schema["type"] = "string"
        if parameter.description:
            schema["description"] = parameter.description
        if type(parameter.default) in (str, int, float, bool):
            schema["default"] = parameter.default
    required = [key for key, parameter in offered.items() if parameter.required]
    whole = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    return whole | ({"$defs": definitions} if definitions else {})


def _from_any_thread(progress: Callable[[str], None]) -> Callable[[str], None]:
    token = trio.lowlevel.current_trio_token()
    return lambda text: token.run_sync_soon(progress, text)


def _output(result: object) -> Output:
    match result:
        case Output():
            return result
        case Text() | Image():
            return Output((result,))
        case str():
            return Output.of(result)
        case None:
            return Output.of("Done.")
    check_expansion(result)
    return Output.of(dump(msgspec.to_builtins(result, str_keys=True, enc_hook=_plain)).decode())


def _plain(value: Any) -> Json:
    if is_pydantic(type(value)):
        return value.model_dump(mode="json")
    return str(value) if isinstance(value, PurePath) else repr(value)
