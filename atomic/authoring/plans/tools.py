"""The tools with which a plan's agents hand things in. Each is also a command of the stage's shell."""

import base64
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Unpack

import attrs

from atomic.authoring.plans import prompts, reading, reports, text
from atomic.authoring.plans.folder import Folder
from atomic.authoring.plans.ledger import Ledger
from atomic.journal.plan_events import HandedIn, HandIn
from atomic.journal.state import RunState
from atomic.values import limits
from atomic.values.errors import InvalidInput
from atomic.values.records import Json

LONGEST_REPORT = 100_000
_NOT_COMPARED = {"asked": False}
"""By a fork, which compares the rest as part of the stage's tools."""


@attrs.define(eq=False)
class StageTools:
    ledger: Ledger = attrs.field(metadata=_NOT_COMPARED)
    folder: Folder = attrs.field(metadata=_NOT_COMPARED)
    stage: str
    turn: int | None = attrs.field(default=None, init=False, metadata=_NOT_COMPARED)
    """While its agent is at work, the number of the prompt that it answers."""

    @property
    def commands(self) -> dict[str, Callable[..., Any]]:
        return {"show": self._show, "revisions": self._revisions}

    def _own(self, run: str | None) -> RunState:
        state = self.ledger.state
        if run and run != state.created.key and not state.run_id.startswith(run):
            raise InvalidInput(f"A stage can see only its own run, {state.run_id[:8]}.")
        return state

    async def _show(self, run: str | None = None) -> Json:
        return reports.standing(self._own(run))

    async def _revisions(self, run: str | None = None, before: int | None = None, after: int | None = None) -> Json:
        return reports.history(self._own(run), before, after)

    def _written(self, file: Path, most: int) -> bytes:
        if (content := self.folder.read(file)) is None:
            raise InvalidInput(f"There is no plain file {file}. Write it first.")
        if len(content) > most:
            raise InvalidInput(f"{file} is larger than {most:,} bytes. Shorten it.")
        return content

    def _report(self, file: Path) -> str:
        if not (report := self._written(file, LONGEST_REPORT).decode(errors="replace").strip()):
            raise InvalidInput(f"{file} is empty. Write it first.")
        return report

    async def _accept(self, **outcome: Unpack[HandIn]) -> str:
        """The last that a turn hands in counts."""
        if not self.turn:
            raise InvalidInput(f"{self.stage} is not at work, so it can hand nothing in.")
        await self.ledger.commit(HandedIn(self.ledger.clock(), self.stage, self.turn, outcome))
        return prompts.ACCEPTED


@attrs.define(eq=False)
class NodeTools(StageTools):
    ending: ClassVar = "submitting"
    output: Path = attrs.field(metadata=_NOT_COMPARED)
    problem: Path = attrs.field(metadata=_NOT_COMPARED)
    patches: int

    @property
    def functions(self) -> list[Callable[..., Any]]:
        return [self.submit, self.patch_request]

    async def submit(self) -> str:
        """Hand in your output file, once it holds your complete result."""
        return await self._accept(content=pack(self._written(self.output, limits.PLAN_HANDOFF_BYTES)))

    async def patch_request(self) -> str:
        """Ask for the plan to be revised, once you have written the problem report."""
        if self.patches >= limits.PLAN_PATCHES:
            raise InvalidInput(
                f"The plan has had its {limits.PLAN_PATCHES} patches. Submit, or end your turn to ask a person."
            )
        return await self._accept(problem=self._report(self.problem))


@attrs.define(eq=False)
class ReplannerTools(StageTools):
    ending: ClassVar = "applying or blocking the patch"
    candidate: Path = attrs.field(metadata=_NOT_COMPARED)
    decision: Path = attrs.field(metadata=_NOT_COMPARED)
    plan: reading.Plan
    finished: frozenset[str]

    @property
    def functions(self) -> list[Callable[..., Any]]:
        return [self.show_plan, self.patch_apply, self.patch_block]

    async def show_plan(self) -> str:
        """List the plan's nodes, and how far each has come."""
        return text.standing(await self._show())

    async def patch_apply(self) -> str:
        """Make the candidate the plan's next revision, once you have edited it and written your decision."""
        definition = reading.decoded(self._written(self.candidate, limits.PLAN_BYTES), self.candidate)
        reading.check_revision(self.plan, definition, self.finished, self.candidate)
        return await self._accept(decision=self._report(self.decision), definition=definition)

    async def patch_block(self) -> str:
        """End the run as blocked, once you have written why no revision can help."""
        return await self._accept(decision=self._report(self.decision))


def pack(content: bytes) -> str:
    """A file's content, as the journal keeps it."""
    return base64.b64encode(content).decode()


def unpack(packed: str) -> bytes:
    return base64.b64decode(packed)
