"""What a trial is: one case, tried once with one variant, as an ordinary run."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import attrs

from atomic.batch.checked import CheckedRow, CheckedRows, digest
from atomic.evals.variants import Variant
from atomic.journal.events import RunCreated
from atomic.journal.state import RunState
from atomic.values.errors import AtomicError
from atomic.values.records import Json

MarkAsTrial: TypeAlias = Callable[[RunCreated], None]
"""Makes a run's first event that of a trial. It changes the run's id, so it comes before anything else is made."""


class NotRebuilt(AtomicError):
    """A past run cannot be restored to just before the stage. The message is the reason."""

    code = "not_rebuilt"


@attrs.frozen
class Case:
    """A row of the cases' file, or a past run."""

    id: str
    """Equal rows have the same, and count as one case."""
    name: str
    """What reports call it."""
    expected: Json = None
    """The right result, or `None` if none is given."""


@attrs.frozen
class Trial:
    """A case with a variant. It is kept in the `details` of a batch's row."""

    case: Case
    variant: Variant

    def add_to(self, rows: CheckedRows, inputs: dict[str, Json], *, scored_on_expected: bool) -> None:
        """Add a row for it. A recorded score depends on `expected`, so with one a corrected case is a new trial."""
        identity = digest([self.case.id, self.variant.identity, self.case.expected if scored_on_expected else None])
        rows.keep(identity, inputs, [attrs.asdict(self.case, recurse=False), self.variant.name])

    @classmethod
    def of(cls, row: CheckedRow, variants: Mapping[str, Variant]) -> "Trial":
        """Return the trial of a row that `add_to` made."""
        case, variant = json.loads(row.details)
        return cls(Case(**case), variants[variant])


class TrialSource(Protocol):
    """Where an eval's cases come from: a file, or past runs."""

    @property
    def files(self) -> str:
        """A hash of the tracked files with which trials begin today, or nothing if they begin with past ones."""

    async def start(self, trial: Trial, inputs: dict[str, Any], key: str, mark: MarkAsTrial) -> None:
        """Start the trial's run in a worktree of its own. Raises `NotRebuilt`."""

    def folder_of(self, state: RunState) -> Path:
        """Return the folder in which a trial did its work."""
