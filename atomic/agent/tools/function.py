"""Makes a tool from a plain typed function."""

import functools
import inspect
import re
import threading
import typing
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

import attrs
import msgspec
import trio

from atomic.agent.tools.protocol import Call, Output, Tool, ToolError
from atomic.agent.tools.short_schemas import shortened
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
    """A parameter that the model may pass."""

    name: str
    kind: Any
    description: str
    default: object

    @classmethod
    def of(cls, parameter: inspect.Parameter) -> "_Parameter":
        kind = Any if parameter.annotation is parameter.empty else parameter.annotation
        description = ""
        if typing.get_origin(kind) is typing.Annotated:
            kind, *notes = typing.get_args(kind)
            description = " ".join(note for note in notes if isinstance(note, str))
        return cls(parameter.name, kind, description, parameter.default)

    @property
    def required(self) -> bool:
        return self.default is inspect.Parameter.empty


@attrs.frozen
class _Interface:
    """How a function is offered to a model, and how it is called."""

    offered: Mapping[str, _Parameter]
    """The parameters that the model may pass, by the name that it uses."""
    call_parameters: tuple[str, ...]
    """The names of the parameters that receive the `Call`."""
    schema: Json


@attrs.frozen
class _FunctionTool:
    spec: ToolSpec
    concurrent: bool
    fn: Callable[..., Any]
    interface: _Interface
    is_async: bool

    async def __call__(self, call: Call) -> Output:
        try:
            return await self._run(call)
        except BaseException as error:
            if isinstance(error, Exception) or not is_failure(error):
                raise
            raise ToolError(f"{self.spec.name} {describe_exit(error)}.") from error

    async def _run(self, call: Call) -> Output:
        arguments = self._checked_arguments(call.arguments)
        for name in self.interface.call_parameters:
            arguments[name] = attrs.evolve(call, progress=_from_any_thread(call.progress))
        if self.is_async:
            result = self.fn(**arguments)
        else:
            result = await _in_abandonable_thread(functools.partial(self.fn, **arguments))
        if inspect.isawaitable(result):
            result = await result
        return _as_output(result)

    def _checked_arguments(self, given: Mapping[str, Json]) -> dict[str, Any]:
        """Return the function's arguments. Raises a `ToolError` that lists every problem with them."""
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
    """Return a tool that checks a model's arguments against the types of `fn`, and then calls it.

    The function's docstring describes the tool, and `Annotated[T, "text"]` describes a parameter. A parameter of type
    `Call` receives the call. The function may return an `Output`, text, an `Image`, or any data, which the model gets
    as JSON. A sync function runs in a thread, which is abandoned if the call is cancelled.

    `name` replaces the function's name. `concurrent` lets a call run together with its neighbours. `camel_case` offers
    `old_text` as `oldText`. Raises `InvalidInput` for a name or a signature that a model could not use.
    """
    named = fn.func if isinstance(fn, functools.partial) else fn
    name = name or getattr(named, "__name__", type(named).__name__)
    if not re.fullmatch(r"[\w-]{1,64}", name, re.ASCII):
        raise InvalidInput(f"A tool cannot be named {name!r}. Use at most 64 letters, digits, hyphens and underscores.")
    try:
        if inspect.ismethod(fn):
            interface, description = _describe_method(fn.__func__, camel_case)
        else:
            interface = _interface(fn, camel_case)
            description = inspect.getdoc(named)
    except (InvalidInput, NameError, TypeError) as error:
        raise InvalidInput(f"{name} cannot be a tool: {error}") from None
    spec = ToolSpec(name, description or "", interface.schema)
    return _FunctionTool(spec, concurrent, fn, interface, is_async=inspect.iscoroutinefunction(fn))


@functools.lru_cache(256)
def _describe_method(function: Callable[..., Any], camel_case: bool) -> tuple[_Interface, str | None]:
    """Return a method's interface and docstring. They are cached, because every stage makes the same tools."""
    return _interface(functools.partial(function, None), camel_case), inspect.getdoc(function)


def _interface(fn: Callable[..., Any], camel_case: bool) -> _Interface:
    bound = fn.keywords if isinstance(fn, functools.partial) else {}
    offered = {}
    call_parameters = []
    for name, parameter in inspect.signature(fn, eval_str=True).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise InvalidInput(f"a model passes each argument by its name, and cannot pass {parameter}.")
        if parameter.annotation is Call:
            call_parameters.append(name)
        elif name not in bound:
            offered_name = camel(name) if camel_case else name
            offered[offered_name] = _Parameter.of(parameter)
    return _Interface(offered, tuple(call_parameters), _schema(offered))


def _schema(offered: Mapping[str, _Parameter]) -> Json:
    from atomic.values.json_schemas import move_definitions  # Most commands never need a schema.

    properties: dict[str, Json] = {}
    definitions: dict[str, Json] = {}
    for key, parameter in offered.items():
        properties[key] = move_definitions(_parameter_schema(parameter), definitions)
    required = [key for key, parameter in offered.items() if parameter.required]
    return shortened({"type": "object", "properties": properties, "required": required, "$defs": definitions})


def _parameter_schema(parameter: _Parameter) -> dict[str, Json]:
    kind = parameter.kind
    if parameter.default is None and is_union(kind):  # Leaving it out says the same as null.
        members = tuple(member for member in typing.get_args(kind) if member is not type(None))
        kind = typing.Union[members]  # noqa: UP007
    schema = dict(checking.json_schema(kind))
    choice_types = {type(choice) for choice in schema.get("enum", ())}
    if choice_types == {str}:  # Some providers refuse a choice that has no type.
        schema["type"] = "string"
    if parameter.description:
        schema["description"] = parameter.description
    if type(parameter.default) in (str, int, float, bool):
        schema["default"] = parameter.default
    return schema


async def _in_abandonable_thread(work: Callable[[], Any]) -> Any:
    def run() -> tuple[Any]:
        with carrying_exits():
            return (work(),)  # Trio refuses a bare coroutine as a thread's result, and a plain function may return one.

    [result] = await trio.to_thread.run_sync(run, abandon_on_cancel=True)
    return result


def _from_any_thread(progress: Callable[[str], None]) -> Callable[[str], None]:
    """Return a `progress` that a sync tool's thread, or an asyncio tool's loop, may call as well as Trio."""
    token = trio.lowlevel.current_trio_token()
    trio_thread = threading.get_ident()

    def show(text: str) -> None:
        checking.check(text, str, "progress")  # An error in what `run_sync_soon` calls would end the whole runtime.
        if threading.get_ident() == trio_thread:
            progress(text)
        else:
            token.run_sync_soon(progress, text)

    return show


def _as_output(result: object) -> Output:
    match result:
        case str():
            return Output.of(result)
        case Output():
            return result
        case Text() | Image():
            return Output((result,))
        case None:
            return Output.of("Done.")
    check_expansion(result)
    data = msgspec.to_builtins(result, str_keys=True, enc_hook=_as_json)
    return Output.of(dump(data).decode())


def _as_json(value: Any) -> Json:
    """Return what stands in the result for a value that msgspec cannot encode."""
    if is_pydantic(type(value)):
        return value.model_dump(mode="json")
    if isinstance(value, PurePath):
        return str(value)
    return repr(value)
