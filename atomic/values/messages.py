"""The messages of a conversation, in a form that belongs to no provider."""

from typing import ClassVar, Literal, TypeAlias

import attrs

from atomic.values.records import Json
from atomic.values.usage import NO_USAGE, Usage


@attrs.frozen
class Text:
    tag: ClassVar = "text"
    text: str


@attrs.frozen
class Image:
    tag: ClassVar = "image"
    data: str
    """Base64."""
    mime_type: str


@attrs.frozen
class Thinking:
    tag: ClassVar = "thinking"
    text: str
    opaque: Json = None
    """What the provider needs back, such as a signature. It means nothing to another model."""


@attrs.frozen
class ToolCall:
    tag: ClassVar = "toolCall"
    id: str
    name: str
    arguments: str
    """JSON text as the model wrote it, which may be empty, invalid or cut short."""
    opaque: Json = None


def _text_of(content: tuple[object, ...]) -> str:
    return "".join(part.text for part in content if isinstance(part, Text))


@attrs.frozen
class UserMessage:
    tag: ClassVar = "user"
    content: tuple[Text | Image, ...]

    @classmethod
    def of(cls, text: str) -> "UserMessage":
        return cls((Text(text),))

    @property
    def text(self) -> str:
        return _text_of(self.content)


@attrs.frozen
class AssistantMessage:
    tag: ClassVar = "assistant"
    content: tuple[Text | Thinking | ToolCall, ...]
    model: str = ""
    """`provider/id`."""
    usage: Usage = NO_USAGE
    stop: Literal["end", "tool_use", "length", "refusal"] = "end"
    opaque: Json = None
    """What the provider needs back about the message as a whole."""

    @property
    def text(self) -> str:
        return _text_of(self.content)

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [part for part in self.content if isinstance(part, ToolCall)]


@attrs.frozen
class ToolResult:
    tag: ClassVar = "toolResult"
    call_id: str
    name: str
    content: tuple[Text | Image, ...]
    is_error: bool = False
    details: Json = None
    """For people, such as an edit's diff. The model never sees it."""

    @property
    def text(self) -> str:
        return _text_of(self.content)


Message: TypeAlias = UserMessage | AssistantMessage | ToolResult
