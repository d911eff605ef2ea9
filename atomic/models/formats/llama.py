"""Forcing a tool call on llama.cpp.

Its server ignores a tool's name in `tool_choice`, and under `required` the model may still talk for ever first.
It does enforce a schema on plain text, so the arguments are asked for as text, and handed on as the call.
"""

from collections.abc import Mapping

import attrs

from atomic.models.formats.base import ErrorPatterns, Part, Reader
from atomic.models.formats.completions import Completions
from atomic.models.protocol import Request, ToolSpec
from atomic.values.messages import Text, Thinking, ToolCall
from atomic.values.records import Json, dump

ERRORS = ErrorPatterns(lasting=r"is not supported|requires --jinja|jinja exception")


def is_its_response(headers: Mapping[str, str]) -> bool:
    """Return whether a response came from llama.cpp's server."""
    return headers.get("server") == "llama.cpp"


class ForcedByGrammar(Completions):
    """Chat Completions for a request that names the tool to call."""

    def options(self, request: Request) -> dict[str, Json]:
        tool = _chosen_tool(request)
        options = super().options(attrs.evolve(request, tools=()))
        schema = {"name": tool.name, "schema": tool.parameters}
        options["response_format"] = {"type": "json_schema", "json_schema": schema}
        return options

    def body(self, request: Request) -> bytes:
        tool = _chosen_tool(request)
        schema = dump(tool.parameters).decode()
        instruction = f"Answer with the arguments of {tool.name}, as JSON. {tool.description} {schema}"
        parts = attrs.evolve(request.system_parts, role=f"{request.system_parts.role}\n\n{instruction}".strip())
        return super().body(attrs.evolve(request, system=parts.whole, divided_system=parts))

    def content_of(self, reader: Reader, request: Request) -> list[Part]:
        parts = reader.content()
        thinking = [Thinking(part.text) for part in parts if isinstance(part, Thinking)]
        arguments = "".join(part.text for part in parts if isinstance(part, Text))
        return [*thinking, ToolCall("", request.tool_choice, arguments)]


def _chosen_tool(request: Request) -> ToolSpec:
    return next(tool for tool in request.tools if tool.name == request.tool_choice)
