"""The results of a dry run, shaped by a schema or a return type.

Variant 0 is the happy case: true, one item, the first choice, full marks. Later ones differ, so that loops end.
"""

import functools
import inspect
import typing
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import attrs

from atomic.values.checking import check, json_schema
from atomic.values.records import Json

_FORMATS = {
    "date-time": "2000-01-01T00:00:00Z",
    "date": "2000-01-01",
    "time": "00:00:00",
    "uuid": "00000000-0000-4000-8000-000000000000",
}
_DEEPEST = 6


@attrs.frozen(repr=False)
class StandIn:
    """The result of a tool whose type is not known. Any part of it is another."""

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


def example(schema: Json, label: str, variant: int, root: Json = None, depth: int = 0) -> Json:
    """Data that fits a JSON Schema, short of patterns and conditions."""
    root = schema if root is None else root

    def of(inner: Json, name: str = label) -> Json:
        return example(inner, name, variant, root, depth + 1)

    if not isinstance(schema, dict) or depth > 8 * _DEEPEST:
        return f"<{label}>"
    if "$ref" in schema:
        return of(functools.reduce(lambda place, name: place[name], schema["$ref"].split("/")[1:], root))
    if "const" in schema:
        return schema["const"]
    if choices := schema.get("enum"):
        return choices[variant % len(choices)]
    empty = variant & 2 or depth > _DEEPEST
    if members := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        real = [member for member in members if member != {"type": "null"}]
        if not real or (empty and len(real) < len(members)):
            return None
        return of(real[0 if "allOf" in schema or depth > _DEEPEST else variant % len(real)])
    kind = schema.get("type", "object" if "properties" in schema else "string")
    match kind[-1 if empty else 0] if isinstance(kind, list) else kind:
        case "null":
            return None
        case "boolean":
            return not variant & 1
        case "integer" | "number":
            low = schema.get("minimum", schema.get("exclusiveMinimum", -1) + 1)
            high = schema.get("maximum", schema.get("exclusiveMaximum", max(low, 100) + 1) - 1)
            if low > high:
                return (low + high) / 2
            usual = min(max(low, 1), high)
            return ((high, usual, low) if "maximum" in schema else (usual, high, low))[variant % 3]
        case "array":
            fixed = [of(each) for each in schema.get("prefixItems", ())]
            count = min(max(schema.get("minItems", 0), 0 if empty else 1), schema.get("maxItems", 1 << 30))
            return fixed + [of(schema.get("items"), f"{label} {index + 1}") for index in range(len(fixed), count)]
        case "object":
            fields = schema.get("properties", {})
            names = [*schema.get("required", ()), *(() if depth > _DEEPEST else fields)]
            return {name: of(fields.get(name), name) for name in dict.fromkeys([*fields, *names]) if name in names}
        case _:
            text = f"<{label}>".ljust(schema.get("minLength", 0), ".")[: schema.get("maxLength")]
            return _FORMATS.get(schema.get("format", ""), text)


def result_of(function: Callable[..., Any], label: str, variant: int) -> object:
    """A value of the type that the function is declared to return."""
    while isinstance(function, functools.partial):
        function = function.func
    try:
        kind = function if isinstance(function, type) else _returned(function)
        if kind is Path:
            return Path(f"/<{label}>")
        return StandIn() if kind in (Any, object) else check(example(json_schema(kind), label, variant), kind, label)
    except Exception:
        return StandIn()


def _returned(function: Callable[..., Any]) -> Any:
    """Only this annotation is resolved: another may name what is imported for a type checker alone."""
    from atomic.workspace.worktrees import Worktree

    def holder() -> None: ...

    function = inspect.unwrap(function)
    holder.__annotations__ = {"return": function.__annotations__["return"]}
    return typing.get_type_hints(holder, {"Worktree": Worktree} | function.__globals__, include_extras=True)["return"]
