"""What the turn loop needs of a tool."""

from collections.abc import Callable, Sequence
from typing import Protocol

import attrs

from atomic.models.protocol import ToolSpec
from atomic.values.errors import AtomicError
from atomic.values.messages import Image, Message, Text
from atomic.values.records import Json
from atomic.values.secrets import hide_keys


class ToolError(Exception):
    """The call failed. The model is given the message, which should help it to do better."""


@attrs.frozen
class Output:
    content: tuple[Text | Image, ...]
    is_error: bool = False
    details: Json = None

    @classmethod
    def of(cls, text: str, *, is_error: bool = False, details: Json = None) -> "Output":
        return cls((Text(text),), is_error, details)

    @classmethod
    def of_error(cls, error: BaseException) -> "Output":
        """A tool's failure is a result, which the model can act on."""
        explained = isinstance(error, ToolError | AtomicError)
        return cls.of(str(error) if explained else f"{type(error).__name__}: {error}", is_error=True)

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.content if isinstance(part, Text))

    def content_without_keys(self) -> tuple[Text | Image, ...]:
        return tuple(Text(hide_keys(part.text)) if isinstance(part, Text) else part for part in self.content)


@attrs.frozen
class Call:
    id: str
    arguments: dict[str, Json]
    progress: Callable[[str], None] = lambda _text: None
    """Shows new output to people while the call runs."""
    messages: Sequence[Message] = attrs.field(default=(), repr=False)
    """The calling agent's context, up to the reply that made this call and the results that it has so far."""


class Tool(Protocol):
    @property
    def spec(self) -> ToolSpec: ...

    @property
    def concurrent(self) -> bool:
        """Whether a call may run together with its neighbours in a turn. Others run alone, in the model's order."""

    async def __call__(self, call: Call) -> Output:
        """Checks the arguments and does the work. Cancelling stops the work and any process that it waits for."""
