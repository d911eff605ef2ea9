"""Makes up the results of a dry run, from a JSON Schema or a type.

Each result has a *variant*. Variant 0 is the happy case: true, one item, the first choice, full marks. Later variants
differ from it, so that a loop which waits for some other answer comes to an end.
"""

import datetime
import functools
import inspect
import typing
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import attrs

from atomic.values.checking import check, json_schema
from atomic.values.records import Json
from atomic.values.type_hints import is_record, is_union, origin_of
from atomic.workspace.worktrees import Worktree

_FORMATS = {
    "date-time": "2000-01-01T00:00:00Z",
    "date": "2000-01-01",
    "time": "00:00:00",
    "duration": "PT1S",
    "uuid": "00000000-0000-4000-8000-000000000000",
}
_TEXT_OF_TYPE = {
    datetime.datetime: _FORMATS["date-time"],
    datetime.time: _FORMATS["time"],
    Decimal: "1",
    bytes: "",
}
"""Types that are read from text of a certain form, although their schemas name none of the formats above."""
_SIMPLEST_BELOW = 6
"""Below this depth everything optional is left out, so that a recursive type ends."""
_DEEPEST = 48


@attrs.frozen(repr=False)
class StandIn:
    """The result of a tool whose type is not known. Every attribute, item and call of it gives a stand-in too."""

    def __repr__(self) -> str:
        return "<stand-in>"

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __getattr__(self, name: str) -> "StandIn":
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __iter__(self) -> Iterator["StandIn"]:
        yield self

    def __len__(self) -> int:
        return 1

    def __getitem__(self, key: object) -> "StandIn":
        return self

    def __call__(self, *args: object, **options: object) -> "StandIn":
        return self


def example(schema: Json, label: str, variant: int) -> Json:
    """Return data that fits a JSON Schema, apart from its patterns and conditions. Its texts name `label`."""
    return _Examples(schema, variant).of(schema, label, 0)


def example_of_type(kind: Any, label: str, variant: int) -> Json:
    """Return JSON data from which an instance of this type can be built."""
    return _with_typed_texts(example(json_schema(kind), label, variant), kind, {})


def is_happy(variant: int) -> bool:
    """Return the answer that this variant gives to a question of yes or no."""
    return variant % 2 == 0


@attrs.frozen
class _Examples:
    """Makes one variant's data for the parts of the schema `root`."""

    root: Json
    variant: int

    def of(self, schema: Json, label: str, depth: int) -> Json:
        if not isinstance(schema, dict) or depth > _DEEPEST:
            return f"<{label}>"
        if "$ref" in schema:
            target = self.root
            for name in schema["$ref"].split("/")[1:]:
                target = target[name]
            return self.of(target, label, depth + 1)
        if "const" in schema:
            return schema["const"]
        if choices := schema.get("enum"):
            return choices[self.variant % len(choices)]
        if members := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
            return self._member(schema, members, label, depth)

        kind = schema.get("type", "object" if "properties" in schema else "string")
        if isinstance(kind, list):  # Such as ["string", "null"].
            kind = kind[-1] if self._prefers_empty(depth) else kind[0]
        match kind:
            case "null":
                return None
            case "boolean":
                return is_happy(self.variant)
            case "integer" | "number":
                return self._number(schema)
            case "array":
                return self._array(schema, label, depth)
            case "object":
                return self._object(schema, depth)
            case _:
                text = f"<{label}>".ljust(schema.get("minLength", 0), ".")[: schema.get("maxLength")]
                return _FORMATS.get(schema.get("format", ""), text)

    def _prefers_empty(self, depth: int) -> bool:
        """Return whether to give null or an empty list where the schema allows one."""
        return self.variant % 4 >= 2 or depth > _SIMPLEST_BELOW

    def _member(self, schema: Json, members: list[Json], label: str, depth: int) -> Json:
        not_null = [member for member in members if member != {"type": "null"}]
        allows_null = len(not_null) < len(members)
        if not not_null or (allows_null and self._prefers_empty(depth)):
            return None
        if "allOf" in schema or depth > _SIMPLEST_BELOW:
            return self.of(not_null[0], label, depth + 1)
        return self.of(not_null[self.variant % len(not_null)], label, depth + 1)

    def _number(self, schema: Json) -> Json:
        low = schema.get("minimum", schema.get("exclusiveMinimum", -1) + 1)
        high = schema.get("maximum", schema.get("exclusiveMaximum", max(low, 100) + 1) - 1)
        if low > high:  # Exclusive bounds such as 0 and 1, with no whole number between them.
            return (low + high) / 2
        usual = min(max(low, 1), high)
        # A number with a maximum is likely to be a score, whose happy case is the highest.
        numbers = (high, usual, low) if "maximum" in schema else (usual, high, low)
        return numbers[self.variant % len(numbers)]

    def _array(self, schema: Json, label: str, depth: int) -> Json:
        items = [self.of(each, label, depth + 1) for each in schema.get("prefixItems", ())]
        length = max(schema.get("minItems", 0), 0 if self._prefers_empty(depth) else 1)
        length = min(length, schema.get("maxItems", length))
        for index in range(len(items), length):
            items.append(self.of(schema.get("items"), f"{label} {index + 1}", depth + 1))
        return items

    def _object(self, schema: Json, depth: int) -> Json:
        properties = schema.get("properties", {})
        required = schema.get("required", ())
        return {
            name: self.of(properties.get(name), name, depth + 1)
            for name in dict.fromkeys([*properties, *required])
            if name in required or depth <= _SIMPLEST_BELOW
        }


def _with_typed_texts(data: Json, kind: Any, variables: Mapping[Any, Any]) -> Json:
    """Return example data with a proper text wherever its type is one of `_TEXT_OF_TYPE`.

    The schemas cannot be made to say so, because a stage's schema is part of what identifies it on replay.
    `variables` gives the types for which a generic record's type variables stand.
    """
    if isinstance(kind, typing.TypeVar):
        return _with_typed_texts(data, variables.get(kind, Any), {})
    if isinstance(kind, typing.NewType):
        return _with_typed_texts(data, kind.__supertype__, variables)
    if type(kind).__name__ == "TypeAliasType":
        return _with_typed_texts(data, kind.__value__, variables)
    origin = origin_of(kind)
    arguments = typing.get_args(kind)
    if origin is typing.Annotated:
        return _with_typed_texts(data, arguments[0], variables)
    if is_union(kind):
        for member in arguments:
            data = _with_typed_texts(data, member, variables)
        return data
    if isinstance(data, str) and data.startswith("<"):  # It is a placeholder, and no choice of a `Literal`.
        return _TEXT_OF_TYPE.get(origin, data)
    if isinstance(data, list) and arguments:
        is_fixed_tuple = origin is tuple and len(arguments) == len(data) and arguments[-1] is not ...
        kinds = arguments if is_fixed_tuple else arguments[:1] * len(data)
        return [_with_typed_texts(item, each, variables) for item, each in zip(data, kinds, strict=True)]
    if isinstance(data, dict) and (is_record(origin) or typing.is_typeddict(origin)):
        hints = typing.get_type_hints(origin)
        parameters = getattr(origin, "__parameters__", ())
        inner = {name: variables.get(each, each) for name, each in zip(parameters, arguments, strict=False)}
        return {name: _with_typed_texts(item, hints.get(name, Any), inner) for name, item in data.items()}
    return data


def result_of(function: Callable[..., Any], label: str, variant: int) -> object:
    """Return a value of the type that a tool is declared to return, or a `StandIn` if none can be made."""
    while isinstance(function, functools.partial):
        function = function.func
    try:
        kind = function if isinstance(function, type) else _return_type(function)
        if kind is Path:
            return Path(f"/<{label}>")
        if kind in (Any, object):
            return StandIn()
        return check(example_of_type(kind, label, variant), kind, label)
    except Exception:
        return StandIn()


def _return_type(function: Callable[..., Any]) -> Any:
    """Resolve a function's return annotation alone, since another may name what only a type checker imports."""

    def holder() -> None: ...

    function = inspect.unwrap(function)
    holder.__annotations__ = {"return": function.__annotations__["return"]}
    return typing.get_type_hints(holder, {"Worktree": Worktree} | function.__globals__, include_extras=True)["return"]
