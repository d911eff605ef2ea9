"""The contract between an agent and whoever runs it: a stage, a chat, or a parent agent."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

import attrs

from atomic.values.messages import Image
from atomic.values.questions import Question
from atomic.values.records import Json
from atomic.values.tool_limits import NO_LIMIT, ToolLimit
from atomic.values.usage import Usage

if TYPE_CHECKING:
    from atomic.agent.events import AgentEvent
    from atomic.agent.tools.protocol import Tool
    from atomic.models.protocol import Effort, Model, RequestPhase


@attrs.frozen(kw_only=True)
class AgentOptions:
    name: str
    """The stage's name, or `chat`."""
    cwd: Path
    agent: str | None = None
    """An external agent. `None` is Atomic's own."""
    model: "str | Model | None" = None
    fallback_models: Sequence[str] = ()
    system: str | None = None
    """Added to the system prompt."""
    tools: Sequence[str] | None = None
    """The only built-in and host tools to offer. `None` is all of them."""
    excluded_tools: Sequence[str] = ()
    custom_tools: "Sequence[Callable[..., Any] | Tool]" = ()
    host_tools: "Sequence[Tool]" = ()
    """Tools that a higher layer hands in, such as `workflow` and `intercom`."""
    mcp: Json = None
    sandbox: bool | Literal["required"] | None = None
    secrets: Sequence[str] = ()
    """The names of the secret variables that its shell is given."""
    output_folder: Path | None = None
    """Where its commands' long output is kept. With `None`, that is removed when the agent closes."""
    permissions: Literal["ask", "allow", "deny"] | None = None
    """What happens when an external agent asks for more than reading and editing in its folder."""
    max_turns: int | None = None
    thinking: "Effort | None" = None
    """The thinking level, where `model` names none."""
    env: Mapping[str, str] = attrs.Factory(dict)
    """Added to the environment of the agent's shell."""
    readable: Sequence[Path] = ()
    """What the agent may reach inside a hidden folder, such as its stage's own socket."""
    group: str | None = None
    """The Intercom group that a stage joins."""
    commands: Mapping[str, Callable[..., Any]] = attrs.Factory(dict)
    """What the agent's shell may call through its stage's own socket."""
    child_mailbox: "Callable[[str, Callable[[Incoming], None]], AbstractAsyncContextManager[Any]] | None" = None
    """Opens a subagent's mailbox, given its name and how to deliver to it."""
    readiness_gate: bool = True
    """Whether a prompt in which the agent asked a person ends only when they are ready. A chat turns it off."""
    wait_for_subagents: bool = True
    """Whether a prompt ends only when background subagents have reported. In a chat, they report to the queue."""
    tool_limit: ToolLimit = NO_LIMIT
    """The tools of the session that launched the run. The other options can narrow this, and never widen it."""
    answer_is_result: bool = True
    """Whether a program reads only the last answer, so that a reply to a message must not end the prompt."""


@attrs.frozen
class Prompt:
    id: str
    """Stable across a resume: a prompt whose id is already in the conversation is continued, not sent again."""
    text: str
    schema: Any = None
    """A type or a JSON Schema for the result."""
    images: Sequence[Image] = ()
    sender: str | None = None
    """Who wrote it, if not the user."""


@attrs.frozen
class Answer:
    text: str
    value: Json
    """The structured result as JSON data, already checked against the prompt's schema."""
    model: str


@attrs.frozen
class Incoming:
    """A message that reaches the agent from outside its prompt: steering, a follow-up, Intercom."""

    id: str
    """A message whose id is already in the conversation is not added again."""
    text: str
    when: Literal["next_turn", "after"] = "next_turn"
    """`next_turn` is before the next model request. `after` is when the agent would otherwise stop."""
    sender: str | None = None
    images: Sequence[Image] = ()


class BudgetSpent(Exception):
    """`Host.admit` refused a request. It passes through the agent to the host."""


class Host(Protocol):
    async def record(self, entry: bytes, *, usage: Usage | None = None, model: str | None = None) -> None:
        """Stores one JSON entry of the conversation, with what it cost, and returns once it is durable.

        The entry is queued before the first wait, so cancelling the call does not withdraw it.
        """

    async def admit(self, model: str, *, priced: bool) -> None:
        """Raises `BudgetSpent` when no model request may start. A request asks again after each of its waits."""

    def track_request(self, phase: "RequestPhase") -> AbstractContextManager[None]:
        """A model request is in this phase for as long as the block lasts."""

    def show(self, event: "AgentEvent") -> None:
        """Tells whoever is watching. It never waits."""

    async def ask(self, key: str, question: Question) -> Json:
        """Asks a person. The same key gives the same answer, after a resume too."""


class Agent(Protocol):
    """Atomic's own loop, or an external agent. One `prompt` runs at a time."""

    async def prompt(self, prompt: Prompt) -> Answer:
        """Works until the prompt is answered. Cancelling stops the turn; the same prompt again continues it.

        Raises `StageFailed` when the agent cannot finish, and `Blocked` when it needs a login, quota or model.
        """

    def deliver(self, message: Incoming) -> None:
        """Queues a message for the running prompt, or else for the next."""

    @property
    def queued(self) -> Sequence[Incoming]:
        """The messages that have not entered the conversation yet."""

    def withdraw(self) -> Sequence[Incoming]:
        """Empties the queue, and returns what it held."""

    async def halt(self) -> None:
        """Stops background commands and subagents, and waits until they are gone. Queued messages stay."""

    async def wrap_up(self) -> str | None:
        """One short last request, which skips `admit`: where the work stands. `None` if none was made, "" if it failed.

        It is recorded for its cost, and is no part of the conversation that a resume continues.
        """
