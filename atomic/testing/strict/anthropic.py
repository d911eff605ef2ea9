"""What Anthropic's Messages API refuses."""

import re
from collections.abc import Iterator

from atomic.testing.requests import content_blocks
from atomic.testing.strict.common import SentRequest, conversation_problems, images_in, tool_name_problems
from atomic.values.records import Json
from atomic.values.schema_parts import COMBINATIONS, properties_of

_MOST_BREAKPOINTS = 4
_MOST_IMAGES = 100
_MANY_IMAGES = 20
_LARGEST_IMAGE = 5 * 2**20


def problems(sent: SentRequest) -> Iterator[str]:
    """Say what Anthropic would find wrong with a request."""
    if "anthropic-version" not in sent.headers:
        yield "anthropic-version: the header is required."
    if not sent.body.get("max_tokens"):
        yield "max_tokens: Field required"
    yield from model_problems(sent)
    yield from _thinking_problems(sent.body)
    blocks = [*content_blocks(sent.body.get("system")), *sent.body.get("tools", ()), sent.body]
    for place, message in enumerate(sent.body["messages"]):
        yield from (f"messages.{place}: {problem}" for problem in _message_problems(message))
        blocks += content_blocks(message["content"])
    if any(not block["text"].strip() for block in content_blocks(sent.body.get("system"))):
        yield "system: text content blocks must contain non-whitespace text"
    if sum("cache_control" in block for block in blocks) > _MOST_BREAKPOINTS:
        yield f"A maximum of {_MOST_BREAKPOINTS} blocks with cache_control may be provided."
    if sent.body["messages"] and sent.body["messages"][-1]["role"] == "assistant":
        yield "This model does not support prefill. The conversation must end with a user message."


def model_problems(sent: SentRequest) -> Iterator[str]:
    """Check what holds for Claude in any format, and so behind a gateway too."""
    yield from conversation_problems(sent)
    yield from tool_name_problems(sent, r"[a-zA-Z0-9_-]{1,128}")
    for place, tool in enumerate(sent.request.tools):
        where = f"tools.{place}.custom.input_schema"
        if tool.parameters.get("type") != "object":
            yield f"{where}.type: Input should be 'object'"
        if any(keyword in tool.parameters for keyword in COMBINATIONS):
            yield f"{where}: input_schema does not support oneOf, allOf, or anyOf at the top level"
        if not all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) for name in properties_of(tool.parameters)):
            yield f"{where}.properties: Property keys should match pattern '^[a-zA-Z0-9_.-]{{1,64}}$'"

    images = images_in(sent)
    if len(images) > _MOST_IMAGES:
        yield f"too much media: {len(images)} images > {_MOST_IMAGES}"
    longest_side = 2000 if len(images) > _MANY_IMAGES else 8000
    for image in images:
        if image.media_type is None:
            yield "Could not process image"
        elif image.media_type != image.sent.mime_type:
            yield f"Image does not match the provided media type {image.sent.mime_type}"
        if image.longest_side > longest_side:
            yield f"At least one of the image dimensions exceed max allowed size: {longest_side} pixels"
        if len(image.sent.data) > _LARGEST_IMAGE:
            yield "image exceeds 5 MB maximum"


def _message_problems(message: Json) -> Iterator[str]:
    blocks = content_blocks(message["content"])
    if not blocks:
        yield "all messages must have non-empty content"
    is_result = [block["type"] == "tool_result" for block in blocks]
    if is_result != sorted(is_result, reverse=True):
        yield "`tool_result` blocks must come first in their message"
    for block in blocks:
        inner = content_blocks(block.get("content"))
        if any(each["type"] == "text" and not each["text"].strip() for each in (block, *inner)):
            yield "text content blocks must contain non-whitespace text"
        if block["type"] == "tool_use" and not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", block["id"]):
            yield "tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'"
        if block.get("is_error") and any(each["type"] != "text" for each in inner):
            yield "tool_result: all content must be type `text` if `is_error` is true"
        if block["type"] == "thinking" and not block.get("signature"):
            yield "Invalid `signature` in `thinking` block"


def _thinking_problems(body: Json) -> Iterator[str]:
    budget = body.get("thinking", {}).get("budget_tokens")
    if budget is None:
        return
    if not 1024 <= budget < body.get("max_tokens", 0):
        yield "thinking.budget_tokens must be at least 1024, and less than `max_tokens`."
    if body.get("tool_choice", {}).get("type") in ("tool", "any"):
        yield "Thinking may not be enabled when tool_choice forces tool use."
