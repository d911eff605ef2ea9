"""What Gemini's Chat Completions API refuses."""

from collections.abc import Iterator

from atomic.testing.strict.common import SentRequest, conversation_problems, every_part, images_in, tool_name_problems
from atomic.values.schema_parts import COMBINATIONS

_UNKNOWN_FIELDS = ("store", "cache_control", "prompt_cache_key")


def problems(sent: SentRequest) -> Iterator[str]:
    """Say what Gemini would find wrong with a request."""
    yield from model_problems(sent)
    for field in _UNKNOWN_FIELDS:
        if field in sent.body:
            yield f'Invalid JSON payload received. Unknown name "{field}": Cannot find field.'
    if sent.body.get("reasoning_effort") in ("xhigh", "max"):
        yield "Invalid reasoning_effort. Valid values are: high, low, medium, minimal, none"
    for message in sent.body["messages"]:
        calls = message.get("tool_calls")
        if calls and not calls[0].get("extra_content", {}).get("google", {}).get("thought_signature"):
            yield "Function call is missing a thought_signature in functionCall parts."


def model_problems(sent: SentRequest) -> Iterator[str]:
    """Check what holds for Gemini's models behind a gateway too."""
    yield from conversation_problems(sent)
    yield from tool_name_problems(sent, r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,63}")
    for place, tool in enumerate(sent.request.tools):
        where = f"tools[0].function_declarations[{place}].parameters"
        if tool.parameters.get("type") != "object" or any(keyword in tool.parameters for keyword in COMBINATIONS):
            yield f"{where}: the schema should be of type OBJECT."
        for part in every_part(tool.parameters):
            for keyword in ("$ref", "$defs", "$schema"):
                if keyword in part:
                    yield f"Invalid JSON payload received. Unknown name \"{keyword}\" at '{where}'."
            if part.get("type") == "array" and "items" not in part:
                yield f"{where}.items: missing field."
    if any(image.media_type is None for image in images_in(sent)):
        yield "Unable to process input image."
