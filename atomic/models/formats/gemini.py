"""Gemini's dialect of Chat Completions, and its errors."""

import attrs

from atomic.models.formats.base import ErrorPatterns
from atomic.models.formats.completions import Completions
from atomic.models.formats.tools import with_items_in_arrays, with_plain_object
from atomic.models.protocol import ToolSpec
from atomic.values.messages import AssistantMessage
from atomic.values.records import Json
from atomic.values.schema_parts import dereferenced, with_parts_changed

ERRORS = ErrorPatterns(
    overflow=r"input token count.{0,40}exceeds",
    no_credit=r'enable billing|spend(ing)?[_ ]cap|"quotaid":"\w*perday',  # Its `retryDelay` is wrong for a day's quota.
    bad_key=r"api[_ ]key (not valid|expired)|api_key_invalid|pass a valid api key",  # These come with status 400.
    before_wait=r'"retrydelay":"',  # Gemini sends no Retry-After header.
)

_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_MOST_INLINED = 200
"""How many references one schema may have written out. Each can double its size."""


def tool_for_gemini(tool: ToolSpec) -> ToolSpec:
    """Return a tool whose schema has no `$ref`, which Gemini does not follow. Where one recurs, it takes any value."""
    tool = with_plain_object(tool)
    inlined = 0

    def inline(schema: dict[str, Json], inside: tuple[Json, ...]) -> dict[str, Json]:
        nonlocal inlined
        if "$ref" in schema:
            reference = schema["$ref"]
            inlined += 1
            schema = dereferenced(schema, tool.parameters)
            if reference in inside or inlined > _MOST_INLINED:
                return {key: schema[key] for key in ("type", "description") if key in schema}
            inside = (*inside, reference)
        schema = {key: value for key, value in schema.items() if key not in ("$defs", "definitions", "$schema")}
        return with_parts_changed(schema, lambda part: inline(part, inside))

    return attrs.evolve(tool, parameters=with_items_in_arrays(inline(tool.parameters, ())))


class GeminiCompletions(Completions):
    """Chat Completions for Gemini, which wants a signature on the first tool call of each turn."""

    def suited_tool(self, tool: ToolSpec) -> ToolSpec:
        return tool_for_gemini(tool)

    def tool_calls(self, message: AssistantMessage) -> list[Json]:
        """Give a call that another model made the value that Gemini accepts in place of a signature."""
        calls = super().tool_calls(message)
        calls[0].setdefault("extra_content", _NO_SIGNATURE)
        return calls
