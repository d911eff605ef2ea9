"""What the agent needs of a model, whoever provides it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import ClassVar, Literal, Protocol

import attrs

from atomic.values.errors import AtomicError
from atomic.values.messages import AssistantMessage, Message
from atomic.values.records import Json
from atomic.values.usage import Usage

Effort = Literal["off", "minimal", "low", "medium", "high", "xhigh"]
RequestPhase = Literal["queued", "sent"]
"""A request waits for its turn under its provider's limits, and then for its answer."""


@attrs.frozen
class ToolSpec:
    name: str
    description: str
    parameters: Json
    """A JSON Schema for an object."""


class Account(Protocol):
    """Whoever pays for a request, and decides whether each attempt at it may start."""

    async def admit(self, model: "Model") -> None:
        """Raises when no attempt may start. Whatever makes an attempt wait must call it again afterwards."""

    def track_request(self, phase: RequestPhase) -> AbstractContextManager[None]:
        """An attempt is in this phase for as long as the block lasts."""

    async def charge(self, model: str, usage: Usage) -> None:
        """Records a cost that no recorded answer carries, such as a cut stream's. Cancelling does not withdraw it."""


@attrs.frozen
class Request:
    system: str
    messages: Sequence[Message]
    """Every tool call is followed by its result. A message is the same object from one request to the next."""
    tools: Sequence[ToolSpec] = ()
    tool_choice: str = "auto"
    """`auto`, `none`, or the name of the tool to call. A model that cannot be forced treats a name as `auto`."""
    max_output: int | None = None
    label: str = ""
    """The stage that asks. It is not sent."""
    account: Account | None = attrs.field(default=None, eq=False, repr=False)


@attrs.frozen
class Delta:
    """A piece of the answer as it streams. It is shown, and never stored."""

    tag: ClassVar = "delta"
    kind: Literal["text", "thinking", "tool_call"]
    text: str


@attrs.frozen
class Retrying:
    """The request failed and is tried again, so the pieces so far are void."""

    tag: ClassVar = "retrying"
    reason: str
    delay: float
    model: str


class ModelFailed(AtomicError):
    """The request failed, and trying it again did not or would not help."""

    code = "model_failed"


class ContextOverflow(ModelFailed):
    """The conversation is larger than the model's context window."""

    code = "context_overflow"


class Model(Protocol):
    @property
    def name(self) -> str:
        """`provider/id`."""

    @property
    def context_window(self) -> int: ...

    @property
    def priced(self) -> bool:
        """Whether its usage carries a real cost."""

    async def complete(self, request: Request, show: Callable[[Delta | Retrying], None]) -> AssistantMessage:
        """One whole answer, with its usage and cost. Cancelling closes the stream."""
