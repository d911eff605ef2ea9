"""What every kind of step has in common, and how a step can get its result without doing its work."""

import abc
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, Protocol

import msgspec

from atomic.actors.branch import Branch
from atomic.journal.events import RecordedError, StepStarted
from atomic.journal.replay import Key
from atomic.journal.state import Node
from atomic.journal.step_data import Quote, Recipe, StepDetails
from atomic.values.questions import Question
from atomic.values.records import Json

if TYPE_CHECKING:
    from atomic.actors.file_tracker import WritingCall
    from atomic.fork.fingerprints import Fingerprints


class Step(abc.ABC):
    """The work of one step. `StepActor` records its start, runs it, and turns how it ends into a result."""

    works: ClassVar[bool] = True
    """False for a step that only waits, and so needs no process."""
    syncs_start = False
    """Whether its start must outlast a power cut before its work begins."""
    never_reused: str | None = None
    """Why a fork must run it, even if nothing about it has changed."""
    details: StepDetails | None = None
    recipe: Recipe | None = None
    quote: Quote | None = None
    """Where a conversation already has the text of the result, once the work has found that."""
    writing: "WritingCall | None" = None
    """The call that records what it does to files, once it has begun to write. It ends after the work does."""

    def __init__(self, branch: Branch) -> None:
        self.branch = branch

    @abc.abstractmethod
    async def work(self, node: Node) -> Json:
        """Do the work, and return the encoded result. What this raises is the step's error."""

    async def prepare_restart(self, node: Node) -> None:  # noqa: B027
        """Do what must come before another attempt at a step that the journal already has."""


class AskPerson(Protocol):
    """Opens a gate on a live step's behalf."""

    async def __call__(self, step: int, branch: Branch, name: str, key: str, question: Question) -> Json:
        """Return the answer. The same step and key give the same answer, after a resume too."""


class KnownResult(msgspec.Struct, frozen=True):
    """A result that a step gets without doing its work."""

    value: Json
    error: RecordedError | None = None
    actor: str | None = None


class Supplied(msgspec.Struct, frozen=True):
    """What a `ResultSource` has for a new step."""

    result: KnownResult | None = None
    """`None` if the step must do its work."""
    record_with_start: Callable[[int], None] | None = None
    """Is given the step's index, and may add events to the commit that starts the step."""
    early: StepStarted | None = None
    """The start of the step that is reused, if the body may have the result before it is committed."""


class ResultSource(Protocol):
    """Gives new steps their results without the work: a fork from its source run, and a dry run from their types."""

    @property
    def fingerprints(self) -> "Fingerprints | None":
        """What computes the run's fingerprints, if they must be comparable with those of another run."""

    async def supply(self, step: Step, key: Key, asked: Json, hashed: str) -> Supplied:
        """Return what it has for a step that is about to start. `hashed` is the hash of what it is `asked`."""

    def supply_value(self, branch: Branch, key: Key, make: Callable[[], Json]) -> Callable[[], Json]:
        """Return the function that makes a recorded time or id: `make`, or one to take its place."""

    def unchanged_twin(self, branch: Branch, key: Key) -> Node | None:
        """Return the step with this key in a fork's source, unless something that comes before it has changed."""
