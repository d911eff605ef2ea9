"""The work of an eval's rows: a trial, its score, and the removal of its worktrees."""

import contextlib
import functools
import json
import uuid

from atomic.actors.journal_writer import in_thread, read_state
from atomic.batch.attempts import attempts_at, key_of_next_attempt
from atomic.batch.checked import CheckedRow, CheckedRows
from atomic.batch.spending import BatchSpending
from atomic.control.cleaning import clear_leftovers
from atomic.control.launching import first_event, launch
from atomic.control.runtime import Runtime
from atomic.control.views import RunView
from atomic.evals.endings import Ending, ending_of
from atomic.evals.expected import matches
from atomic.evals.figures import Outcome, TrialResult
from atomic.evals.scoring import Scorer
from atomic.evals.trials import NotRebuilt, Trial, TrialSource
from atomic.evals.variants import Variant
from atomic.evals.worktrees import discard_worktrees, repository_for_trials, runs_with_worktrees, worktrees_of
from atomic.journal.codec import plain
from atomic.journal.events import EvalTrial, RunCreated
from atomic.journal.state import RunState
from atomic.journal.store import EVAL
from atomic.values.errors import AtomicError, WorkflowRunControlError
from atomic.values.records import Json
from atomic.values.secrets import error_text
from atomic.values.terminal import one_line
from atomic.values.usage import Usage
from atomic.workspace.checkpoint_store import free_checkpoints

_SHOWN_CHARACTERS = 200


class ScoringFailed(AtomicError):
    """The score function raised an error, so the eval has stopped. The trial is kept, and is scored next time."""

    code = "scoring_failed"


class TrialWork:
    """The `RowWork` of an eval. The journal is its only record: a trial's key also finds the run that scored it."""

    def __init__(
        self,
        runtime: Runtime,
        rows: CheckedRows,
        variants: list[Variant],
        source: TrialSource,
        scorer: Scorer | None,
        spending: BatchSpending,
        *,
        compares_expected: bool,
    ) -> None:
        self._runtime = runtime
        self._host = runtime.host
        self._repository = repository_for_trials(runtime.cwd)
        self._rows = rows
        self._variants = {variant.name: variant for variant in variants}
        self._source = source
        self._scorer = scorer
        self._spending = spending
        self._compares_expected = compares_expected
        self._not_rebuilt: dict[int, str] = {}
        """For the rows that could get no run, the reason."""
        self.on_other_files = 0
        """How many trials of earlier calls began with other tracked files than today's."""
        self.on_other_scorer = 0
        """How many of them were scored before an edit of the score function's file."""

    # What the batch's runner calls.

    def is_finished(self, row: CheckedRow, state: RunState) -> bool:
        if state.created.trial and state.created.trial.files != self._source.files:
            self.on_other_files += 1
        scoring = self._scoring_of(state)
        if scoring and self._has_verdict(scoring) and not self._is_todays(scoring):
            self.on_other_scorer += 1
        return self._is_settled(state, scoring)

    def spent_on(self, state: RunState) -> Usage:
        return sum((scoring.usage for scoring in self._scorings_of(state)), state.usage)

    async def can_go_on(self, run_id: str) -> bool:
        state, _ = await self._host.state_of(run_id)
        has_files = any((path / ".git").exists() for path in worktrees_of(run_id))
        # A workflow that has caught an outage cannot be taken back to it.
        is_spoilt = ending_of(state, self._spending).kind == "outage" and not self._host.view(state, None).resumable
        if has_files and not is_spoilt:
            return True
        await self._discard(run_id)
        await clear_leftovers(state, self._host.services, thorough=True)  # Git still lists a folder that was deleted.
        return False

    async def start(self, row: CheckedRow, key: str) -> str | None:
        trial = Trial.of(row, self._variants)
        # The id follows from the key, so that the worktree of a trial that a kill kept from starting is found again.
        run_id = str(uuid.uuid5(uuid.NAMESPACE_URL, f"{self._host.store.location} {self._host.project} {key}"))
        if worktrees_of(run_id) and not await in_thread(self._host.store.find, run_id[:8], self._host.project):
            await self._discard(run_id)
        try:
            await self._source.start(trial, self._rows.inputs(row), key, functools.partial(self._mark, trial, run_id))
        except NotRebuilt as reason:
            self._not_rebuilt[row.number] = str(reason)
            return None
        if row.run_id:  # It ends only now, or after a kill its end would be taken for the trial's outcome.
            await self._end(row.run_id)
        return run_id

    def _mark(self, trial: Trial, run_id: str, created: RunCreated) -> None:
        created.run_id = run_id
        created.label = f"Trial of {trial.case.name}, {trial.variant.name}"
        created.trial = EvalTrial(self._source.files, trial.variant.is_baseline)

    async def conclude(self, row: CheckedRow, run: RunView) -> None:
        if run.status == "waiting":
            await self._runtime.cancel(run.run_id)
        state, _ = await self._host.state_of(run.run_id)
        scoring = None
        if self._scorer and ending_of(state, self._spending).is_scored:
            scoring = await self._score(self._scorer, Trial.of(row, self._variants), state)
        if self._is_settled(state, scoring) or (state.final and scoring is None):
            await self._discard(run.run_id)

    async def abandon(self, key_prefix: str) -> None:
        """End the unfinished trials whose keys begin so, and remove their worktrees."""
        for short_id in runs_with_worktrees():
            for found in await in_thread(self._host.store.find, short_id, self._host.project):
                if (found.key or "").startswith(key_prefix):
                    await self._end(found.run_id)
                    await self._discard(found.run_id)

    async def _end(self, run_id: str) -> None:
        """Cancel a run that nothing will resume, so that `prune` can remove it."""
        with contextlib.suppress(WorkflowRunControlError):  # It has ended already.
            await self._runtime.cancel(run_id)

    # Scoring.

    def _scorings_of(self, state: RunState) -> list[RunState]:
        """Return the runs that were started to score a trial, oldest first. It blocks."""
        return attempts_at(self._host.store, self._host.project, _scoring_key(state)) if self._scorer else []

    def _scoring_of(self, state: RunState) -> RunState | None:
        """Return the run whose score of a trial counts, if there is one. It blocks."""
        scorings = self._scorings_of(state)
        return scorings[-1] if scorings else None

    def _is_todays(self, scoring: RunState) -> bool:
        return self._scorer is not None and plain(scoring.created.inputs)["version"] == self._scorer.version

    async def _score(self, scorer: Scorer, trial: Trial, state: RunState) -> RunState:
        """Score a trial, and return the run that has the score. Raises `ScoringFailed`."""
        runtime, host = self._runtime, self._host
        view, folder = host.view(state, None), self._source.folder_of(state)
        flow = scorer.workflow_for(view, trial.case, await scorer.why_check_failed(view, trial.case, folder))
        if earlier := await in_thread(self._scoring_of, state):
            await self._end(earlier.run_id)  # It was cut off, or its function has been corrected since.
        key = await in_thread(key_of_next_attempt, host.store, host.project, _scoring_key(state))
        inputs = {"version": scorer.version}
        label = f"Score of trial {state.run_id[:8]}"
        created = first_event(host, runtime.caller, flow, inputs, model=None, agent=None, label=label, key=key)
        created.cwd = str(folder)
        created.trial = EvalTrial()
        await launch(host, runtime.caller, flow, created, budget=None, queue=False)
        run = await runtime.wait(created.run_id)
        scoring, _ = await host.state_of(created.run_id)
        await in_thread(free_checkpoints, scoring.run_id)
        ending = ending_of(scoring, self._spending)
        if ending.kind == "failed" or run.status == "waiting":
            raise ScoringFailed(
                f"Trial {state.run_id[:8]}, of {trial.case.name}, could not be scored.\n"
                f"{run.traceback or ending.detail or 'The score function waits for an answer.'}\n"
                "Correct the score function, and run the same command again. No finished trial is repeated."
            )
        return scoring

    def _is_settled(self, state: RunState, scoring: RunState | None) -> bool:
        """Return whether nothing more can come of a trial."""
        ending = ending_of(state, self._spending)
        if ending.is_scored:
            return self._scorer is None or self._has_verdict(scoring)
        is_baseline = state.created.trial is not None and state.created.trial.is_baseline
        return ending.kind in ("failed", "not rebuilt") or (is_baseline and state.status == "failed")

    def _has_verdict(self, scoring: RunState | None) -> bool:
        return scoring is not None and ending_of(scoring, self._spending).kind == "result"

    async def _discard(self, run_id: str) -> None:
        try:
            await discard_worktrees(self._host.services, self._repository, run_id)
        except (AtomicError, OSError) as error:
            self._host.services.diagnose("eval", f"The worktree of trial {run_id[:8]} stays: {error}")

    # Results.

    async def result_of(self, row: CheckedRow) -> TrialResult:
        """Return what has become of a row's trial, in this call or an earlier one."""
        trial = Trial.of(row, self._variants)
        result = functools.partial(TrialResult, trial.case.id, trial.case.name, trial.variant.name)
        if row.number in self._not_rebuilt:
            return result("not rebuilt", self._not_rebuilt[row.number])
        if row.run_id is None:
            return result("unfinished")
        if row.finished:
            await self._discard(row.run_id)  # A kill may have come between its score and this.
        state = await in_thread(read_state, self._host.store, row.run_id)
        scoring = await in_thread(self._scoring_of, state)
        ending = ending_of(state, self._spending)
        outcome, detail = self._judge(trial, state, ending, scoring)
        return result(
            outcome,
            error_text(detail),
            run_id=state.run_id,
            inputs=_shown(plain(state.created.inputs)),
            answer=_shown(plain(state.last.result)) if ending.kind == "result" else None,
            gate=ending.detail if ending.kind == "gate" else None,
            cost=state.usage.cost,
            tokens=state.usage.tokens,
            seconds=state.work.read(state.updated_at),
            models=tuple(sorted({node.model for node in state.nodes if node.model and node.usage.tokens})),
        )

    def _judge(self, trial: Trial, state: RunState, ending: Ending, scoring: RunState | None) -> tuple[Outcome, str]:
        """Return a trial's outcome, and the reason unless it has passed."""
        if ending.kind != "result" and ending.kind != "gate":
            return ending.kind, ending.detail
        expected = trial.case.expected if self._compares_expected else None
        if ending.kind == "gate" and (expected is not None or self._scorer is None):
            return "failed", f"It ended at {ending.detail!r}, with no result."
        if expected is not None and not matches(plain(state.last.result), expected):
            return "failed", f"Expected {_shown(expected)}, and got {_shown(plain(state.last.result))}."
        if self._scorer is None:
            return "passed", ""
        if scoring is None:
            return "unfinished", "It has yet to be scored."
        scored = ending_of(scoring, self._spending)
        if scored.kind != "result":
            return "outage" if scored.kind == "outage" else "unfinished", f"It was not scored. {scored.detail}"
        return ("passed", "") if scoring.last.result is None else ("failed", scoring.last.result)


def _scoring_key(trial: RunState) -> str:
    return f"{EVAL}score:{trial.run_id}"


def _shown(value: Json) -> str:
    return one_line(error_text(json.dumps(value, ensure_ascii=False)), _SHOWN_CHARACTERS)
