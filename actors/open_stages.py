"""The messages that a stage's actor takes, and the addresses of a run's stages.

The actor itself is in `stage.py`, which loads the agent's code, so only a run that has a stage imports it.
"""

from typing import TYPE_CHECKING, TypeAlias

import msgspec
import trio

from atomic.actors.branch import Branch
from atomic.actors.core import Actor, Ask, PendingReply, Ref, Supervisor, Watched
from atomic.actors.countdown import Countdown
from atomic.actors.lifecycle import RunLifecycle
from atomic.actors.phases import Phase
from atomic.actors.requests import ActOnTask, ListTasks, SwitchModel
from atomic.journal.events import Posted, Steered
from atomic.journal.step_data import Quote

if TYPE_CHECKING:
    from atomic.agent.protocol import Answer, Prompt


class PromptJob(msgspec.Struct, eq=False):
    """Work on this prompt. The stage fills in the outcome, and then sets `done`."""

    prompt: "Prompt"
    step: int
    """The prompt's step."""
    branch: Branch
    countdown: Countdown
    """The prompt's timeout."""
    done: trio.Event = msgspec.field(default_factory=trio.Event)
    outcome: "Answer | BaseException | None" = None
    quote: Quote | None = None
    """Where the conversation has the answer's text, if that is long."""


class CloseAgent(Ask[None], msgspec.Struct, frozen=True):
    """Give up the prompt, and reply once the agent and its processes are gone."""

    end_stage: bool


class PauseStage(Ask[None], msgspec.Struct, frozen=True):
    """Close the agent but keep its prompt, and reply once the agent and its processes are gone."""

    actor: str | None = None


class ResumeStage(Ask[None], msgspec.Struct, frozen=True):
    """Go on with the prompt, if the stage is paused."""

    actor: str | None = None


class Deliver(msgspec.Struct, frozen=True):
    """Give the agent a message. An agent that is closed finds it in the journal when it opens."""

    message: Steered | Posted


class Recall(Ask[None], msgspec.Struct, frozen=True):
    """Take the messages with these ids out of the agent's queue."""

    ids: frozenset[str]


StageMessage: TypeAlias = (
    PromptJob | CloseAgent | PauseStage | ResumeStage | Deliver | Recall | ListTasks | ActOnTask | SwitchModel
)


class OpenStages:
    """Starts the actors of a run's stages under the run's supervisor, and keeps their addresses."""

    def __init__(self, supervisor: Supervisor, lifecycle: RunLifecycle) -> None:
        self._supervisor = supervisor
        self._lifecycle = lifecycle
        self.refs: dict[int, Ref[StageMessage]] = {}
        """The stages that have an actor, by index."""
        self.paused: dict[int, None] = {}
        """Those among them that have been told to pause."""
        self._starts = Watched(None)

    def start(self, index: int, stage: Actor[StageMessage]) -> Ref[StageMessage]:
        """Start a stage's actor, and return its address. It starts paused if the run is."""
        ref = self.refs[index] = self._supervisor.spawn(stage)
        if self._lifecycle.phase is Phase.PAUSED:
            self.pause(index, None)
        self._starts.touch()
        return ref

    async def started(self, index: int) -> None:
        """Wait until the stage has an actor."""
        await self._starts.until(lambda _: index in self.refs)

    def forget(self, index: int) -> None:
        """Drop the address of a stage that has ended."""
        del self.refs[index]
        self.paused.pop(index, None)

    def pause(self, index: int, actor: str | None) -> PendingReply[None]:
        """Tell a stage to pause. The reply comes when its agent has closed."""
        self.paused[index] = None
        return self.refs[index].send(PauseStage(actor))

    def resume(self, index: int, actor: str | None) -> PendingReply[None]:
        """Tell a stage to go on."""
        self.paused.pop(index, None)
        return self.refs[index].send(ResumeStage(actor))
