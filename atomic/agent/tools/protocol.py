"""What a tool is given and gives back, and what the turn loop needs of a tool."""

import reprlib
from collections.abc import Callable, Sequence
from typing import Protocol

import attrs

from atomic.models.protocol import ToolSpec
from atomic.values.errors import AtomicError, InvalidInput
from atomic.values.messages import Image, Message, Text
from atomic.values.records import Json
from atomic.values.secrets import hide_keys


class ToolError(Exception):
    """Raise this in a tool to fail the call with a message of your own.

    The model is given the message as it is, so say what was wrong and what to try next. The agent's turn goes on.
    Other errors also fail only the call, but the name of their class comes before their message.
    """


@attrs.frozen
class Output:
    """The result of a tool call. Return one from a tool to give an image or details, or to mark a failure.

    It is recorded in the conversation, with secrets masked. A resumed agent reads it from there, and does not run the
    call again.
    """

    content: tuple[Text | Image, ...]
    """What the model is given, in order."""
    is_error: bool = False
    """Whether the model is told that the call failed."""
    details: Json = None
    """Data for people and programs, such as a diff. It is recorded with the result, and is not sent to the model."""

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.content, tuple | list) or not all(map(_is_part, self.content)):
            raise InvalidInput(
                f"An Output holds a tuple of Text and Image, not {reprlib.repr(self.content)}."
                " For a string, use Output.of(text)."
            )

    @classmethod
    def of(cls, text: str, *, is_error: bool = False, details: Json = None) -> "Output":
        """Return an output whose only content is `text`, with the given `is_error` and `details`."""
        return cls((Text(text),), is_error, details)

    @classmethod
    def of_error(cls, error: BaseException) -> "Output":
        """Return the failed output that tells the model of an error which a tool raised.

        A `ToolError` or an `AtomicError` explains itself. Any other message follows the name of the error's class.
        """
        if isinstance(error, ToolError | AtomicError):
            return cls.of(str(error), is_error=True)
        return cls.of(f"{type(error).__name__}: {error}", is_error=True)

    @property
    def text(self) -> str:
        """The text parts of the content, joined. Images are left out."""
        return "".join(part.text for part in self.content if isinstance(part, Text))

    def content_without_keys(self) -> tuple[Text | Image, ...]:
        """Return the content with each known secret in its text masked. Images are unchanged."""
        return tuple(Text(hide_keys(part.text)) if isinstance(part, Text) else part for part in self.content)


def _is_part(part: object) -> bool:
    return isinstance(part, Image) or (isinstance(part, Text) and isinstance(part.text, str))


@attrs.frozen
class Call:
    """One call that a model made of a tool.

    A function tool receives it through any parameter of this type. The model is not told of that parameter.
    """

    id: str
    """The provider's id for the call. Some providers use an id again in a later reply."""
    arguments: dict[str, Json]
    """The arguments as the model wrote them, before they are checked."""
    progress: Callable[[str], None] = lambda _text: None
    """Shows new output to people while the call runs. It is neither recorded nor sent to the model.

    A function tool may call it from any thread.
    """
    messages: Sequence[Message] = attrs.field(default=(), repr=False)
    """The calling agent's context, up to the reply that made this call and the results that it has so far."""


class Tool(Protocol):
    """Something that a model can call. `custom_tools` takes an object of this shape, or a plain typed function."""

    @property
    def spec(self) -> ToolSpec:
        """The name, description and JSON schema of the arguments, which the model is sent with every request."""

    @property
    def concurrent(self) -> bool:
        """Whether a call may run together with its neighbours in a turn. Others run alone, in the model's order."""

    async def __call__(self, call: Call) -> Output:
        """Check `call.arguments`, do the work, and return the result. Raise `ToolError` to fail the call.

        Cancellation should stop the work, and any process that it waits for. A call that was cancelled, or cut off by
        a crash, is not run again: the resumed agent is told that its outcome is unknown.
        """
