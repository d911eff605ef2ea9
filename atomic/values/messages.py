"""The messages of a conversation, in a form that belongs to no provider."""

from typing import Any, ClassVar, Literal, TypeAlias

import attrs

from atomic.values.descriptions import schema_description
from atomic.values.usage import NO_USAGE, Usage


@attrs.frozen
class Text:
    """A part of a message that is plain text."""

    tag: ClassVar = "text"
    text: str


@schema_description(None)
@attrs.frozen
class Image:
    """An image in a prompt or in a tool's result. A model that cannot see gets a note in its place.

    Args:
        data: The bytes of the image's file, in Base64.
        mime_type: The file's type, such as `image/png`.
    """

    tag: ClassVar = "image"
    data: str
    mime_type: str


@attrs.frozen
class Thinking:
    """A model's reasoning, or its summary of it. It is sent back only to the model that wrote it."""

    tag: ClassVar = "thinking"
    text: str
    opaque: Any = None
    """What the provider needs back, such as a signature. It means nothing to another model."""


@attrs.frozen
class ToolCall:
    """A model's request to run a tool. The `ToolResult` that answers it has the same id."""

    tag: ClassVar = "toolCall"
    id: str
    name: str
    arguments: str
    """JSON text as the model wrote it, which may be empty, invalid or cut short."""
    opaque: Any = None
    """What the provider needs back about this call, such as a signature."""


def _text_of(content: tuple[object, ...]) -> str:
    return "".join(part.text for part in content if isinstance(part, Text))


@attrs.frozen
class UserMessage:
    """What a person or a workflow says to a model."""

    tag: ClassVar = "user"
    content: tuple[Text | Image, ...]
    read_details: tuple[Any, ...] = attrs.field(default=(), eq=False)
    """For each file in the message, the `details` that a `read` of it gives. The model never sees them."""

    @classmethod
    def of(cls, text: str) -> "UserMessage":
        """Return a message that holds only this text."""
        return cls((Text(text),))

    @property
    def text(self) -> str:
        """The text parts, joined."""
        return _text_of(self.content)


@attrs.frozen
class Rejection:
    """A server's words when it refused a request for an optional feature, and that request's `tool_choice`."""

    text: str
    tool_choice: str = "auto"


@attrs.frozen
class AssistantMessage:
    """One whole answer of a model."""

    tag: ClassVar = "assistant"
    content: tuple[Text | Thinking | ToolCall, ...]
    model: str = ""
    """The model that wrote it, as `provider/id`."""
    usage: Usage = NO_USAGE
    stop: Literal["end", "tool_use", "length", "refusal"] = "end"
    """Why it ended. `length` means that it was cut at the limit on output."""
    opaque: Any = None
    """What the provider needs back about the message as a whole."""
    rejections: tuple[Rejection, ...] = ()
    """What the server refused before it gave this answer. A resume learns from these, and does not ask again."""

    @property
    def text(self) -> str:
        """The text parts, joined."""
        return _text_of(self.content)

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The tool calls, in order."""
        return [part for part in self.content if isinstance(part, ToolCall)]


@attrs.frozen
class ToolResult:
    """What a tool gave for one `ToolCall`."""

    tag: ClassVar = "toolResult"
    call_id: str
    name: str
    content: tuple[Text | Image, ...]
    is_error: bool = False
    details: Any = None
    """What is shown to people, such as an edit's diff. The model never sees it."""

    @property
    def text(self) -> str:
        """The text parts, joined."""
        return _text_of(self.content)


Message: TypeAlias = UserMessage | AssistantMessage | ToolResult
