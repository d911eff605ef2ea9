"""What the agent needs of a model, whoever provides it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import ClassVar, Literal, Protocol

import attrs

from atomic.values.errors import AtomicError
from atomic.values.messages import AssistantMessage, Message
from atomic.values.records import Json
from atomic.values.usage import NO_USAGE, Usage

Effort = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
"""How hard a model is asked to think, from least to most."""
RequestPhase = Literal["queued", "sent"]
"""A request is queued from when it asks for its turn until it ends. While it awaits its answer, it is also sent."""
Settle = Callable[[Usage], None]
"""Takes what a reserved request really spent, from which the estimates of later ones are corrected."""
Reservation = AbstractAsyncContextManager[Settle | None]
"""Entering it waits for room under the caps, where a request then counts until the block ends. No cap gives `None`."""


@attrs.frozen
class ToolSpec:
    """A tool as a model is told of it."""

    name: str
    description: str
    parameters: Json
    """A JSON Schema for an object."""


class Account(Protocol):
    """Pays for a request, and decides whether each attempt at it may start."""

    def reserve(self, model: str, request: "Request") -> Reservation:
        """Return the reservation to hold during one attempt."""

    async def admit(self, model: "Model") -> None:
        """Raise if no attempt may start. Whatever makes an attempt wait must call this again afterwards."""

    def track_request(self, phase: RequestPhase) -> AbstractContextManager[None]:
        """Return a context manager that marks an attempt as being in this phase for as long as its block lasts."""

    async def charge(self, model: str, usage: Usage) -> None:
        """Record a cost that no recorded answer carries, such as a cut stream's. Cancelling does not withdraw it."""


@attrs.frozen
class SystemParts:
    """A system prompt in the order of how many stages have each part, so that a prompt cache can share the first."""

    common: str
    """What every stage of the project is told."""
    role: str = ""
    """The instructions that the workflow gave this stage."""
    environment: str = ""
    """Where the stage works. It is sent with the first message, since some servers put the tools after the rest."""

    @property
    def instructions(self) -> list[str]:
        """The parts that are sent as the system prompt."""
        return [part for part in (self.common, self.role) if part.strip()]

    @property
    def whole(self) -> str:
        """All the parts as one text."""
        return "\n\n".join(filter(None, (self.common, self.role, self.environment)))


@attrs.frozen
class Request:
    """Everything that a model is given for one answer."""

    system: str
    """The system prompt."""
    messages: Sequence[Message]
    """Every tool call is followed by its result. A message is the same object from one request to the next."""
    tools: Sequence[ToolSpec] = ()
    tool_choice: str = "auto"
    """`auto`, `none`, or the name of the tool to call. A model that cannot be forced treats a name as `auto`.

    So does one that would lose its prompt cache by being told `none`.
    """
    max_output: int | None = None
    """The most tokens that the answer may have."""
    label: str = ""
    """The name of the stage that asks. It is not sent."""
    account: Account | None = attrs.field(default=None, eq=False, repr=False)
    divided_system: SystemParts | None = attrs.field(default=None, repr=False)
    """The same text as `system`, divided for a provider's prompt cache."""

    @property
    def system_parts(self) -> SystemParts:
        """The parts of `system`. If that has been changed since it was divided, it is all one part."""
        if self.divided_system and self.divided_system.whole == self.system:
            return self.divided_system
        return SystemParts(self.system)

    @property
    def shared_prefix(self) -> tuple[str, ...]:
        """What this request begins with, as those of other stages do: the tools' names and the common instructions."""
        return (*(tool.name for tool in self.tools), self.system_parts.common)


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
    """The seconds until the next attempt."""
    model: str
    """The model that makes the next attempt."""


@attrs.frozen
class RouterChoice:
    """The router's choice for a stage with `model="auto"`. It is recorded, so that a resume does not choose again."""

    ranked: tuple[str, ...]
    """Up to three of `provider/id[:effort]`, best first."""
    candidates: tuple[str, ...]
    """The models that were eligible."""
    warning: str | None = None
    """Why routing failed, if the default model was taken instead."""
    usage: Usage = NO_USAGE
    """What the router spent."""
    router: str | None = None
    """The model that was asked. It is `None` if there was only one candidate."""


class ModelFailed(AtomicError):
    """A model request failed, and trying it again did not or would not help."""

    code = "model_failed"


class ContextOverflow(ModelFailed):
    """The conversation is larger than the model's context window. An agent answers this by compacting it."""

    code = "context_overflow"


class Model(Protocol):
    """Anything that answers requests: a model behind an HTTP API, a scripted one, or a host program's own."""

    @property
    def name(self) -> str:
        """The model's name, as `provider/id`."""

    @property
    def context_window(self) -> int:
        """The most tokens that a request and its answer may have together."""

    @property
    def priced(self) -> bool:
        """Whether the usage of its answers carries a real cost."""

    async def complete(self, request: Request, show: Callable[[Delta | Retrying], None]) -> AssistantMessage:
        """Return one whole answer, with its usage and cost, and call `show` with each piece as it comes.

        Raises `ModelFailed` if there is no answer. Cancelling closes the stream.
        """
