"""Forcing a tool call on llama.cpp.

Its server ignores a tool's name in `tool_choice`, and under `required` the model may still talk for ever first.
It does enforce a schema on plain text, so the arguments are asked for as text, and handed on as the call.
"""

import attrs

from atomic.models.formats.completions import Completions
from atomic.models.protocol import Request
from atomic.values.messages import AssistantMessage, Thinking, ToolCall
from atomic.values.records import Json, dump

SERVER_HEADER = "llama.cpp"


class ForcedByGrammar(Completions):
    def options(self, request: Request) -> dict[str, Json]:
        tool = next(tool for tool in request.tools if tool.name == request.tool_choice)
        shape = {"type": "json_schema", "json_schema": {"name": tool.name, "schema": tool.parameters}}
        return super().options(attrs.evolve(request, tools=())) | {"response_format": shape}

    def body(self, request: Request) -> bytes:
        tool = next(tool for tool in request.tools if tool.name == request.tool_choice)
        told = f"Answer with the arguments of {tool.name}, as JSON. {tool.description} {dump(tool.parameters).decode()}"
        return super().body(attrs.evolve(request, system=f"{request.system}\n\n{told}".strip()))


def as_call(answer: AssistantMessage, name: str) -> AssistantMessage:
    thinking = [Thinking(part.text) for part in answer.content if isinstance(part, Thinking)]
    return attrs.evolve(answer, content=(*thinking, ToolCall("", name, answer.text)))
