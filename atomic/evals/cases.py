"""Trials of the cases in a batch file, which may also have the columns `case` and `expected`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import msgspec

from atomic.authoring.definition import Workflow
from atomic.authoring.inputs import Parameter
from atomic.batch.checked import CheckedRows, digest, take_each
from atomic.batch.reading import Source, read_rows
from atomic.control.launching import first_event, launch
from atomic.control.runtime import Runtime
from atomic.evals.trials import Case, MarkAsTrial, Trial
from atomic.evals.variants import Variant
from atomic.evals.worktrees import StartingFiles
from atomic.journal.codec import as_json
from atomic.journal.state import RunState
from atomic.values.errors import InvalidInput

_OWN_COLUMNS = ("case", "expected")


def add_cases(
    rows: CheckedRows, source: Source, variants: Sequence[Variant], *, ignore_extra: bool, has_scorer: bool
) -> bool:
    """Add a row for each case with each variant, and return whether any case has an `expected`.

    Raises `InvalidInput` with the place of each mistake.
    """
    workflow = rows.workflow
    varied = variants[0].inputs
    inputs = {each.name: each for each in workflow.inputs}
    own = [name for name in _OWN_COLUMNS if name not in inputs]
    columns = [msgspec.structs.replace(each, default=None) if name in varied else each for name, each in inputs.items()]
    columns += [Parameter(name, str, default=None) for name in own]
    first_rows: dict[bool, int] = {}
    """The first row with an `expected`, and the first without."""

    def take(number: int, row: Mapping[str, object]) -> None:
        given = {name: value for name, value in row.items() if name not in own and name not in varied}
        name, expected = (row.get(column) if column in own else None for column in _OWN_COLUMNS)
        first_rows.setdefault(expected is not None, number)
        if len(first_rows) == 2 and number in first_rows.values() and not has_scorer:
            raise InvalidInput(
                f"Row {first_rows[True]} has an `expected` and row {first_rows[False]} has none. "
                "Give every case one, or add --check or --score."
            )
        checked = [rows.check({**given, **variant.inputs}) for variant in variants]
        case_id = digest([as_json(given) if varied else checked[0][0], name])
        case = Case(case_id, f"row {number}" if name is None else str(name).strip(), as_json(expected))
        for variant, (_, encoded) in zip(variants, checked, strict=True):
            Trial(case, variant).add_to(rows, encoded, scored_on_expected=has_scorer)

    take_each(read_rows(source, columns, ignore_extra), workflow, take)
    if not rows.size:
        raise InvalidInput("The file has no cases.")
    return True in first_rows


@attrs.frozen
class CaseTrials:
    """The `TrialSource` of a file of cases. Each trial is a whole run, on the checkout's files."""

    _runtime: Runtime
    _workflow: Workflow[Any]
    _starting_files: StartingFiles
    files: str

    async def start(self, trial: Trial, inputs: dict[str, Any], key: str, mark: MarkAsTrial) -> None:
        host, caller = self._runtime.host, self._runtime.caller
        variant = trial.variant
        created = first_event(host, caller, self._workflow, inputs, model=variant.model, agent=variant.agent, key=key)
        mark(created)
        opened = await self._starting_files.open_for(created.run_id)
        cwd = Path(opened.path) / host.cwd.relative_to(self._starting_files.root)
        cwd.mkdir(parents=True, exist_ok=True)
        created.cwd = str(cwd)
        await launch(host, caller, self._workflow, created, budget=None, queue=False, facts=[opened])

    def folder_of(self, state: RunState) -> Path:
        return Path(state.created.cwd)
