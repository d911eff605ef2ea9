"""The tools with which a plan's agents hand things in. Each is also a command of the stage's shell."""

import base64
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Unpack

import attrs

from atomic.authoring.plans import prompts, reading, reports, text
from atomic.authoring.plans.folder import Folder
from atomic.authoring.plans.journal import PlanJournal
from atomic.journal.plan_events import HandedIn, HandIn
from atomic.journal.state import RunState
from atomic.values import limits
from atomic.values.errors import InvalidInput
from atomic.values.records import Json

LONGEST_REPORT = 100_000
_NOT_COMPARED = {"asked": False}
"""Marks a field that a fork leaves out when it compares a stage's tools."""


@attrs.define(eq=False)
class StageTools:
    """What the tools of a node and of a replanner have in common."""

    journal: PlanJournal = attrs.field(metadata=_NOT_COMPARED)
    folder: Folder = attrs.field(metadata=_NOT_COMPARED)
    stage: str
    turn: int | None = attrs.field(default=None, init=False, metadata=_NOT_COMPARED)
    """While its agent is at work, the number of the prompt that it answers."""

    @property
    def commands(self) -> dict[str, Callable[..., Any]]:
        """The commands that the stage's shell has beside its tools, by name."""
        return {"show": self._show, "revisions": self._revisions}

    def _own(self, run: str | None) -> RunState:
        """Return the state of the stage's run. Raises `InvalidInput` if `run` names another."""
        state = self.journal.state
        if run and run != state.created.key and not state.run_id.startswith(run):
            raise InvalidInput(f"A stage can see only its own run, {state.run_id[:8]}.")
        return state

    async def _show(self, run: str | None = None) -> Json:
        return reports.standing(self._own(run), self.journal.clock())

    async def _revisions(self, run: str | None = None, before: int | None = None, after: int | None = None) -> Json:
        return reports.history(self._own(run), before, after)

    def _written(self, file: Path, most: int) -> bytes:
        """Return what the agent wrote to a file. Raises `InvalidInput` if it is missing, or over `most` bytes."""
        content = self.folder.read(file)
        if content is None:
            raise InvalidInput(f"There is no plain file {file}. Write it first.")
        if len(content) > most:
            raise InvalidInput(f"{file} is larger than {most:,} bytes. Shorten it.")
        return content

    def _report(self, file: Path) -> str:
        """Return the text of a problem report or a decision, which must not be empty."""
        report = self._written(file, LONGEST_REPORT).decode(errors="replace").strip()
        if not report:
            raise InvalidInput(f"{file} is empty. Write it first.")
        return report

    async def _accept(self, **outcome: Unpack[HandIn]) -> str:
        """Commit what the agent hands in, and return the reply to it. Of several in one turn, the last counts."""
        if not self.turn:
            raise InvalidInput(f"{self.stage} is not at work, so it can hand nothing in.")
        await self.journal.commit(HandedIn(self.journal.clock(), self.stage, self.turn, outcome))
        return prompts.ACCEPTED


@attrs.define(eq=False)
class NodeTools(StageTools):
    """The tools of one node's stage. `patches` is how often the plan has been revised."""

    ending: ClassVar = "submitting"
    output: Path = attrs.field(metadata=_NOT_COMPARED)
    problem: Path = attrs.field(metadata=_NOT_COMPARED)
    patches: int

    @property
    def functions(self) -> list[Callable[..., Any]]:
        """The tools that the agent is offered."""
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
    """The tools of a replanner's stage. `finished` names the handoffs that exist, whose nodes must not change."""

    ending: ClassVar = "applying or blocking the patch"
    candidate: Path = attrs.field(metadata=_NOT_COMPARED)
    decision: Path = attrs.field(metadata=_NOT_COMPARED)
    plan: reading.Plan
    finished: frozenset[str]

    @property
    def functions(self) -> list[Callable[..., Any]]:
        """The tools that the agent is offered."""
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
    """Return a file's content as the journal keeps it."""
    return base64.b64encode(content).decode()


def unpack(packed: str) -> bytes:
    """Return the content that `pack` was given."""
    return base64.b64decode(packed)
