"""The `structured_output` tool, through which a prompt with a schema is answered."""

import re
from typing import Any

from atomic.agent.schemas import schema_json, typed_value
from atomic.agent.tools.protocol import Call, Output, ToolError
from atomic.models.arguments import as_meant
from atomic.models.protocol import ToolSpec
from atomic.values.errors import InvalidInput
from atomic.values.records import Json, dump, load

NAME = "structured_output"
ACCEPTED = "The result was accepted."
_DESCRIPTION = (
    "Hand in the result of the task. A program reads it, and does not read your messages. "
    "Call this once, on its own, when all other work is done: it ends the task."
)


def spec_for(parameters: Json) -> ToolSpec:
    """Return the tool as a model is told of it, when it has these parameters."""
    return ToolSpec(NAME, _DESCRIPTION, parameters)


class StructuredOutput:
    """The tool for one prompt. Its parameters are that prompt's schema, and a call of it only checks them."""

    concurrent = False

    def __init__(self, schema: Any) -> None:
        self._schema = schema
        parameters = schema_json(schema)
        # Providers take only a plain object as a tool's parameters.
        is_combination = any(key in parameters for key in ("anyOf", "oneOf", "allOf"))
        self._wrapped = parameters.get("type") != "object" or is_combination
        if self._wrapped:
            shared = {key: parameters.pop(key) for key in ("$defs", "definitions") if key in parameters}
            parameters = {"type": "object", "properties": {"value": parameters}, "required": ["value"], **shared}
        self.spec = spec_for(parameters)

    @property
    def request_for_text(self) -> str:
        """The words that ask for the result without this tool."""
        schema = dump(schema_json(self._schema)).decode()
        return f"A program reads your final message. Make it only JSON that fits this schema: {schema}"

    def value_in_text(self, text: str) -> Json:
        """Return the result in a message that is JSON, or that ends with a block of it.

        Raises `InvalidInput` if there is none, or it does not fit the schema.
        """
        block = re.fullmatch(r".*^```(?:json)?\n(.*)\n```\s*", text, re.DOTALL | re.MULTILINE)
        try:
            value = load(block[1] if block else text)
        except (ValueError, RecursionError):
            raise InvalidInput("The message is not JSON.") from None
        typed_value(self._schema, value)
        return value

    def value(self, arguments: dict[str, Json]) -> Json:
        """Return the result that a call hands in. Raises `InvalidInput` if it does not fit the schema."""
        arguments = as_meant(arguments, self.spec.parameters)
        if self._wrapped and "value" not in arguments:
            raise InvalidInput('The result goes under the key "value".')
        value = arguments["value"] if self._wrapped else arguments
        typed_value(self._schema, value)
        return value

    async def __call__(self, call: Call) -> Output:
        try:
            self.value(call.arguments)
        except InvalidInput as error:
            raise ToolError(f"The result does not fit the schema. Correct it and call {NAME} again.\n{error}") from None
        return Output.of(ACCEPTED)
