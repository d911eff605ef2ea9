"""What OpenAI's Chat Completions and Responses APIs refuse."""

import re
from collections.abc import Iterator

from atomic.testing.strict.common import SentRequest, conversation_problems, every_part, images_in, tool_name_problems
from atomic.values.records import Json
from atomic.values.schema_parts import COMBINATIONS

_MOST_TOOLS = 128
_WITHOUT_REASONING = r"gpt-[34]|chatgpt-"
_EFFORTS_BY_MODEL = {
    r"o\d": ("low", "medium", "high"),
    r"gpt-5(-mini|-nano)?$": ("minimal", "low", "medium", "high"),
    r"gpt-5\.1$": ("none", "low", "medium", "high"),
}


def problems(sent: SentRequest) -> Iterator[str]:
    """Say what OpenAI would find wrong with a request."""
    yield from model_problems(sent)
    if "cache_control" in sent.body:
        yield "Unknown parameter: 'cache_control'."
    if sent.wire_format == "responses":
        yield from _responses_problems(sent)
    else:
        yield from _completions_problems(sent)


def model_problems(sent: SentRequest) -> Iterator[str]:
    """Check what holds for OpenAI's models in any format, and so behind a gateway too."""
    yield from conversation_problems(sent)
    yield from tool_name_problems(sent, r"[a-zA-Z0-9_-]{1,64}")
    for tool in sent.request.tools:
        invalid = f"Invalid schema for function '{tool.name}'"
        top = tool.parameters
        if top.get("type") != "object" or any(keyword in top for keyword in (*COMBINATIONS, "enum", "not")):
            yield f"{invalid}: schema must have type 'object' and no 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top."
        elif "properties" not in top:
            yield f"{invalid}: object schema missing properties."
        if any(part.get("type") == "array" and "items" not in part for part in every_part(top)):
            yield f"{invalid}: array schema missing items."
    if any(image.media_type is None for image in images_in(sent)):
        yield "The image data you provided does not represent a valid image."


def _effort_problems(model: str, parameter: str, effort: str | None) -> Iterator[str]:
    if effort is None:
        return
    if re.match(_WITHOUT_REASONING, model):
        yield f"Unsupported parameter: '{parameter}' is not supported with this model."
    for pattern, efforts in _EFFORTS_BY_MODEL.items():
        if re.match(pattern, model) and effort not in efforts:
            supported = ", ".join(map(repr, efforts))
            yield f"Unsupported value: '{effort}' is not supported with this model. Supported values are: {supported}."


def _completions_problems(sent: SentRequest) -> Iterator[str]:
    body = sent.body
    yield from _effort_problems(sent.model, "reasoning_effort", body.get("reasoning_effort"))
    if "max_tokens" in body and not re.match(_WITHOUT_REASONING, sent.model):
        yield "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    if body.get("tools") == [] or len(sent.request.tools) > _MOST_TOOLS:
        yield f"Invalid 'tools': expected an array of 1 to {_MOST_TOOLS} entries."
    for place, message in enumerate(body["messages"]):
        parts = message["content"] if isinstance(message.get("content"), list) else []
        if message["role"] != "user" and any(part["type"] == "image_url" for part in parts):
            yield f"Invalid 'messages[{place}]'. Image URLs are only allowed for messages with role 'user'."
        if any(len(call["id"]) > 40 for call in message.get("tool_calls", ())):
            yield f"Invalid 'messages[{place}].tool_calls': an id is longer than 40 characters."


def _responses_problems(sent: SentRequest) -> Iterator[str]:
    body = sent.body
    if "reasoning.encrypted_content" in body.get("include", ()) and re.match(_WITHOUT_REASONING, sent.model):
        yield "Encrypted content is not supported with this model."
    yield from _effort_problems(sent.model, "reasoning.effort", body.get("reasoning", {}).get("effort"))
    if body.get("max_output_tokens", 16) < 16:
        yield "Invalid 'max_output_tokens': expected a value >= 16."
    if len(body.get("prompt_cache_key", "")) > 64:
        yield "Invalid 'prompt_cache_key': it is longer than 64 characters."
    items: list[Json] = body["input"] if isinstance(body["input"], list) else []
    for next_place, item in enumerate(items, 1):
        if len(item.get("call_id", "")) > 64:
            yield "Invalid 'call_id': it is longer than 64 characters."
        if item.get("type") == "reasoning":
            following = items[next_place] if next_place < len(items) else {}
            yield from _reasoning_problems(item, following, is_stored=body.get("store", True))


def _reasoning_problems(item: Json, following: Json, *, is_stored: bool) -> Iterator[str]:
    leads_somewhere = following.get("type") in ("reasoning", "function_call") or following.get("role") == "assistant"
    if not leads_somewhere or ("id" in item and "id" not in following):
        yield f"Item '{item.get('id')}' of type 'reasoning' was provided without its required following item."
    if not is_stored and not item.get("encrypted_content"):
        yield f"Item with id '{item.get('id')}' not found. Items are not persisted when `store` is set to false."
