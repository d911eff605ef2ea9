"""The contract between an agent and its owner, which is a stage, a chat, or a parent agent."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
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
    from atomic.models.protocol import Effort, Model, Request, RequestPhase, Reservation
    from atomic.sandbox.policy import Refused


@attrs.frozen(kw_only=True)
class AgentOptions:
    """How to open an agent. Most fields are the options of a stage or a chat of the same name."""

    name: str
    """The stage's name, or `chat`."""
    cwd: Path
    agent: str | None = None
    """An external agent. `None` is Atomic's own."""
    model: "str | Model | None" = None
    fallback_models: Sequence[str] = ()
    system: str | None = None
    """Added to the system prompt."""
    system_prompt: str | None = None
    """Takes the place of Atomic's own instructions, with which the system prompt begins."""
    tools: Sequence[str] | None = None
    """The only built-in and host tools to offer. `None` is all of them."""
    excluded_tools: Sequence[str] = ()
    custom_tools: "Sequence[Callable[..., Any] | Tool]" = ()
    host_tools: "Sequence[Tool]" = ()
    """Tools that a higher layer hands in, such as `workflow` and `intercom`."""
    unlisted_tools: Sequence[str] = ()
    """Tools that the agent has no use for at first. Each is listed once a prompt or a message names it."""
    mcp: Json = None
    sandbox: bool | Literal["required"] | None = None
    network: bool | Sequence[str] | None = None
    """What its shell and web tools may reach. `None` follows the settings."""
    on_refusal: "Callable[[Refused], None] | None" = None
    """Is told of what the sandbox refused that the user should know of, such as a host."""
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
    protects_workflows: bool = False
    """Whether the agent may not write where workflows are loaded from. A `tool_limit` implies it."""
    answer_is_result: bool = True
    """Whether a program reads only the last answer, so that a reply to a message must not end the prompt."""

    @property
    def may_change_workflows(self) -> bool:
        """Whether the agent may write where workflows are loaded from. A limit on its tools would not hold then."""
        return not self.protects_workflows and self.tool_limit == NO_LIMIT


@attrs.frozen
class Prompt:
    """A task for an agent, which it works on until it has an answer."""

    id: str
    """Stable across a resume: a prompt whose id is already in the conversation is continued, not sent again."""
    text: str
    schema: Any = None
    """A type or a JSON Schema for the result."""
    images: Sequence[Image] = ()
    sender: str | None = None
    """Who wrote it, if not the user."""
    answer_is_awaited: bool = False
    """Whether a caller waits for this answer, so that a reply to a message from anyone but the user must not end it."""
    reads: Sequence[str] = ()
    """Files that the text tells the agent to read. Atomic's own agent is given the small ones with the prompt."""
    is_literal: bool = False
    """Whether a `/skill:name` or `/template` at its start stays text, as it does in any prompt that has a sender."""


@attrs.frozen
class Answer:
    """What an agent gave for a prompt, and which model gave it."""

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


AskPerson = Callable[[str, Question], Awaitable[Json]]
"""The type of `AgentOwner.ask`."""


class BudgetSpent(Exception):
    """`AgentOwner.admit` refused a request. The error passes through the agent, back to its owner."""


class AgentOwner(Protocol):
    """What an agent needs of the stage, chat or parent agent that runs it."""

    async def record(self, entry: bytes, *, usage: Usage | None = None, model: str | None = None) -> None:
        """Store one JSON entry of the conversation, with what it cost, and return once it is durable.

        The entry is queued before the first wait, so cancelling the call does not withdraw it.
        """

    def reserve(self, model: str, request: "Request") -> "Reservation":
        """Return what counts a model request towards the owner's caps while it is under way."""

    async def admit(self, model: str, *, priced: bool) -> None:
        """Raise `BudgetSpent` if no model request may start. A request asks again after each of its waits."""

    def track_request(self, phase: "RequestPhase") -> AbstractContextManager[None]:
        """Count a model request as being in this phase for as long as the block lasts."""

    def using_tool(self, name: str, arguments: Mapping[str, Json]) -> AbstractAsyncContextManager[None]:
        """Return a block for one call of a tool, or for a command in the background. A stage records its files so."""

    def show(self, event: "AgentEvent") -> None:
        """Pass an event to whoever is watching. It never waits."""

    async def ask(self, key: str, question: Question) -> Json:
        """Ask a person, and return the answer. The same key gives the same answer, after a resume too."""


class Agent(Protocol):
    """Atomic's own loop, or an external agent. One `prompt` runs at a time."""

    async def prompt(self, prompt: Prompt) -> Answer:
        """Work until the prompt is answered. Cancelling stops the turn; the same prompt again continues it.

        Raises `StageFailed` when the agent cannot finish, and `Blocked` when it needs a login, quota or model.
        """

    def deliver(self, message: Incoming) -> None:
        """Queue a message for the running prompt, or else for the next."""

    @property
    def queued(self) -> Sequence[Incoming]:
        """The messages that have not entered the conversation yet."""

    def withdraw(self) -> Sequence[Incoming]:
        """Empty the queue, and return what it held."""

    async def halt(self) -> None:
        """Stop background commands and subagents, and wait until they are gone. Queued messages stay."""

    async def wrap_up(self) -> str | None:
        """Ask the model where the work stands, in one short request that skips `admit`, and return its words.

        Returns `None` if no request was made, and an empty text if it failed. The reply is recorded for its cost, and
        is no part of the conversation that a resume continues.
        """
