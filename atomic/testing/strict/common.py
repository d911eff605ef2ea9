"""A request as a server has received it, and the rules that several vendors share."""

import base64
import contextlib
import io
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import attrs
import PIL.Image

from atomic.models.protocol import Request
from atomic.values.messages import AssistantMessage, Image, ToolResult
from atomic.values.records import Json, load
from atomic.values.schema_parts import with_parts_changed


@attrs.frozen
class SentRequest:
    """One request for an answer."""

    wire_format: str
    """The last part of its path: `completions`, `responses` or `messages`."""
    headers: Mapping[str, str]
    """By their names in lower case."""
    body: Json
    request: Request
    """What the body says, whatever its format."""

    @property
    def model(self) -> str:
        """The id of the model that is asked."""
        return str(self.body.get("model"))


class SentImage(NamedTuple):
    """An image of a request, with what its bytes show."""

    sent: Image
    media_type: str | None
    """`None` if the bytes are no image."""
    longest_side: int


def images_in(sent: SentRequest) -> list[SentImage]:
    """Return every image of a request."""
    images = []
    for part in (part for message in sent.request.messages for part in message.content if isinstance(part, Image)):
        seen = SentImage(part, None, 0)
        with contextlib.suppress(OSError, ValueError), PIL.Image.open(io.BytesIO(base64.b64decode(part.data))) as file:
            seen = SentImage(part, file.get_format_mimetype(), max(file.size))
        images.append(seen)
    return images


def every_part(schema: Json) -> list[Json]:
    """Return a schema, and each schema that is anywhere inside it."""
    found = []

    def collect(part: Json) -> Json:
        found.append(part)
        return with_parts_changed(part, collect)

    collect(schema)
    return found


def conversation_problems(sent: SentRequest) -> Iterator[str]:
    """Check that each call has a new id and an object as its arguments, and that its result follows at once."""
    if not sent.request.messages:
        yield "messages: at least one message is required."
    waiting: list[str] = []
    used = set()
    for message in sent.request.messages:
        if isinstance(message, ToolResult):
            if message.call_id in waiting:
                waiting.remove(message.call_id)
            else:
                yield f"The result {message.call_id} answers no call of the message before it."
            continue
        if waiting:
            break
        for call in message.tool_calls if isinstance(message, AssistantMessage) else ():
            if call.id in used:
                yield f"The id {call.id} is used by two calls."
            if not _is_object(call.arguments):
                yield f"The arguments of the call {call.id} are not a JSON object."
            used.add(call.id)
            waiting.append(call.id)
    if waiting:
        yield f"No result follows the calls {', '.join(waiting)}."


def _is_object(text: str) -> bool:
    try:
        return isinstance(load(text), dict)
    except ValueError:
        return False


def tool_name_problems(sent: SentRequest, pattern: str) -> Iterator[str]:
    """Check that the tools' names fit a pattern and differ, and that a choice of tool is among them."""
    names = [tool.name for tool in sent.request.tools]
    for place, name in enumerate(names):
        if not re.fullmatch(pattern, name):
            yield f"tools.{place}.name: it must match the pattern {pattern}"
    if len(set(names)) < len(names):
        yield "tools: the names must be unique."
    if "tool_choice" in sent.body and not names:
        yield "tool_choice is only allowed when there are tools."
    elif sent.request.tool_choice not in ("auto", "none", "any", "required", *names):
        yield f"tool_choice names {sent.request.tool_choice}, which is not among the tools."
