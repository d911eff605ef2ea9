"""Rewrites a tool's schema so that providers take it. They refuse a whole request for one schema that they do not.

A rewritten schema allows at least what the original does. The tool itself still checks its arguments.
"""

import re
from collections.abc import Sequence

import attrs

from atomic.models.protocol import ToolSpec
from atomic.values.records import Json, dump
from atomic.values.schema_parts import COMBINATIONS, dereferenced, members, properties_of, with_parts_changed

_REFUSED_AT_TOP = frozenset({*COMBINATIONS, "$ref", "not", "enum", "const"})
_DEEPEST_COMBINATION = 4
_TOOL_BY_PLACE = r"(?:function_?[dD]eclarations|tools(?!\[\d+\]\.function_?[dD]))[.\[](\d+)"
_TOOL_BY_NAME = r"(?:function|tool) ['\"`]([\w-]+)['\"`]"


def with_plain_object(tool: ToolSpec) -> ToolSpec:
    """Return a tool whose schema is a plain object at its top. The rules that this loses go into its description."""
    schema = tool.parameters
    if schema.get("type") == "object" and "properties" in schema and _REFUSED_AT_TOP.isdisjoint(schema):
        return tool
    top = dereferenced(schema, schema)
    properties, required = _all_properties(top, schema, _DEEPEST_COMBINATION)
    plain = {key: value for key, value in top.items() if key not in _REFUSED_AT_TOP}
    plain |= {"type": "object", "properties": properties}
    if required:
        plain["required"] = required
    description = tool.description
    if lost := {key: value for key, value in top.items() if key in _REFUSED_AT_TOP}:
        description += f"\nThe arguments must also fit this JSON Schema: {dump(lost).decode()}"
    return ToolSpec(tool.name, description.strip(), plain)


def _all_properties(schema: Json, root: Json, depth: int) -> tuple[dict[str, Json], list[Json]]:
    """Return every property that some form of an object has, and the names of those that every form requires."""
    schema = dereferenced(schema, root)
    variants = {name: [part] for name, part in properties_of(schema).items()}
    required = list(members(schema, "required"))
    for keyword in COMBINATIONS if depth else ():
        forms = [_all_properties(member, root, depth - 1) for member in members(schema, keyword)]
        for properties, names in forms:
            for name, part in properties.items():
                if name not in properties_of(schema) and part not in variants.setdefault(name, []):
                    variants[name].append(part)
            for name in names:
                is_always_required = keyword == "allOf" or all(name in others for _, others in forms)
                if is_always_required and name not in required:
                    required.append(name)
    return {name: parts[0] if len(parts) == 1 else {"anyOf": parts} for name, parts in variants.items()}, required


def with_items_in_arrays(schema: dict[str, Json]) -> dict[str, Json]:
    """Return a schema in which every array has `items`, as OpenAI and Gemini demand."""
    schema = with_parts_changed(schema, with_items_in_arrays)
    is_array = schema.get("type") == "array" or "array" in members(schema, "type")
    if is_array and not isinstance(schema.get("items"), dict):
        positions = members(schema, "prefixItems") or members(schema, "items")
        is_closed = schema.get("items") is False or schema.get("maxItems") == len(positions)
        schema["items"] = {"anyOf": positions} if positions and is_closed else {}
    return schema


def with_schema_as_text(tool: ToolSpec) -> ToolSpec:
    """Return a tool that takes any object, and whose description holds its schema. No provider refuses that."""
    description = f"{tool.description}\nThe arguments must fit this JSON Schema: {dump(tool.parameters).decode()}"
    return attrs.evolve(tool, description=description.strip(), parameters={"type": "object", "properties": {}})


def with_refused_schema(tools: Sequence[ToolSpec], refusal: str) -> list[ToolSpec]:
    """Return the tools whose schemas a server's refusal names, by their name or by their place in the request."""
    if not re.search("schema|parameters", refusal):
        return []
    names = re.findall(_TOOL_BY_NAME, refusal)
    places = [int(place) for place in re.findall(_TOOL_BY_PLACE, refusal)]
    return [tool for place, tool in enumerate(tools) if tool.name in names or place in places]
