"""Trials of one stage of past runs. Each is a fork that runs only that stage, on the files as they were."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs

from atomic.actors.journal_writer import in_thread, read_state
from atomic.authoring.definition import Workflow
from atomic.batch.checked import CheckedRows
from atomic.control.archive import PAGE
from atomic.control.files.history import history_of
from atomic.control.host import Host
from atomic.control.runtime import Runtime
from atomic.evals.figures import TrialResult
from atomic.evals.trials import Case, MarkAsTrial, NotRebuilt, Trial
from atomic.evals.variants import BASELINE, Variant
from atomic.fork.rewinding import files_before
from atomic.journal.changes import CHECKOUT
from atomic.journal.codec import plain
from atomic.journal.relocation import worktree_name
from atomic.journal.state import Node, RunState
from atomic.values.errors import InvalidInput, WorkflowRunControlError
from atomic.values.plurals import counted
from atomic.values.records import Json
from atomic.values.spelling import did_you_mean
from atomic.values.usage import Usage
from atomic.workspace.patches import listed


@attrs.frozen
class OriginalStage:
    """The stage as a past run had it."""

    node_id: str
    usage: Usage
    seconds: float
    model: str | None


async def select_runs(host: Host, workflow: Workflow[Any], selector: str) -> list[str]:
    """Return the ids of the runs that `last:N` or a list of ids means. Raises `InvalidInput` if there are none."""
    if selector.strip().lower().startswith("last"):
        count = re.fullmatch(r"last(?:\s*:\s*([1-9][0-9]*))?", selector.strip().lower())
        if not count:
            raise InvalidInput(f"--runs takes last:30, or ids with commas between them, and not {selector!r}.")
        run_ids = await in_thread(_latest_runs, host, workflow.name, int(count[1] or 1))
    else:
        run_ids = []
        for word in selector.replace(",", " ").split():
            try:
                listing = await host.find(word)
            except WorkflowRunControlError as error:
                raise InvalidInput(f"--runs takes last:30, or ids with commas between them. {error}") from None
            if listing.name != workflow.name:
                raise InvalidInput(f"Run {listing.run_id[:8]} is a run of {listing.name!r}, not of {workflow.name!r}.")
            run_ids.append(listing.run_id)
    if not run_ids:
        raise InvalidInput(f"This project has no past run of {workflow.name!r} to try a stage of.")
    return list(dict.fromkeys(run_ids))


def _latest_runs(host: Host, name: str, count: int) -> list[str]:
    """Return a workflow's newest runs that are not at work. Trials and forks are left out, as they repeat others."""
    candidates = []
    after = 0
    while page := host.store.scan(host.project, after, PAGE):
        after = page[-1].row
        for listing in page:
            if listing.name == name and listing.status not in ("pending", "running") and not listing.is_of_eval:
                candidates.append(listing.run_id)
    found: list[str] = []
    while candidates and len(found) < count:
        run_id = candidates.pop()
        try:
            is_fork = read_state(host.store, run_id).created.forked_from is not None
        except WorkflowRunControlError:
            is_fork = False  # It is damaged, and is listed as one that cannot be rebuilt.
        if not is_fork:
            found.append(run_id)
    return found


def _stages_named(state: RunState, name: str) -> list[Node]:
    return [
        node for node in state.nodes if (node.start.kind, node.start.name) == ("stage", name) and not node.superseded
    ]


def _answer_of(state: RunState, stage: Node) -> Json:
    """Return a stage's last answer, as its value or else its text, or `None` if it gave none."""
    prompts = [node for node in state.nodes if node.start.kind == "prompt" and node.start.within == stage.index]
    outcome = (prompts[-1] if prompts else stage).outcome
    if outcome is None or stage.status != "completed" or outcome.error:
        return None
    return plain(outcome.value.get("built", outcome.value["text"]))


class Backtests:
    """The `TrialSource` of past runs."""

    files = ""

    def __init__(self, runtime: Runtime, workflow: Workflow[Any], stage: str) -> None:
        self._runtime = runtime
        self._workflow = workflow
        self._stage = stage
        self._originals: dict[str, OriginalStage] = {}
        """By the id of the past run."""
        self._not_rebuilt: dict[str, str] = {}
        """The reason for each past run that is left out."""
        self._without_files = 0
        """How many of the past runs recorded no files, because none of their steps looked at any."""
        self._ignored: set[str] = set()
        """What earlier steps of the past runs made and git ignores, so that no checkpoint has it."""
        self._stage_names: dict[str, None] = {}

    async def add_runs(
        self, rows: CheckedRows, run_ids: Sequence[str], variants: Sequence[Variant], repeat: int
    ) -> None:
        """Add the rows of the runs that can be rebuilt. Raises `InvalidInput` if none of them has the stage."""
        cases = []
        for run_id in run_ids:
            try:
                cases.append(await self._case_of(run_id))
            except (NotRebuilt, WorkflowRunControlError) as error:
                self._not_rebuilt[run_id] = str(error)
        if self._stage not in self._stage_names:
            hint = did_you_mean(self._stage, self._stage_names)
            raise InvalidInput(f"None of these runs has a stage {self._stage!r}.{hint}")
        for case in cases:
            for variant in variants:
                Trial(case, variant).add_to(rows, {}, scored_on_expected=False)
        rows.repeat(repeat)
        for case in cases:
            Trial(case, BASELINE).add_to(rows, {}, scored_on_expected=False)

    async def _case_of(self, run_id: str) -> Case:
        host = self._runtime.host
        state = await in_thread(read_state, host.store, run_id)
        self._stage_names |= {node.start.name: None for node in state.nodes if node.start.kind == "stage"}
        stages = _stages_named(state, self._stage)
        if not stages:
            raise NotRebuilt(f"It has no stage {self._stage!r}.")
        stage = stages[0]
        history = await history_of(host.store, host.services.processes, state)
        before = await in_thread(files_before, state, history, stage)
        if before.checkpoint is None and (CHECKOUT in state.files.checkpoints or CHECKOUT in history.folders()):
            raise NotRebuilt(f"This host has no checkpoint of its files from before {self._stage!r}.")
        if before.checkpoint is None and not state.files.worktrees:
            self._without_files += 1
        for event in history.events:
            if event.steps and max(event.steps) < stage.index:
                self._ignored.update(event.change.appeared)
        seconds = (stage.ended_at or stage.start.at) - stage.start.at - stage.idle
        self._originals[run_id] = OriginalStage(state.node_id(stage), stage.usage, max(0.0, seconds), stage.model)
        return Case(run_id, run_id[:8], _answer_of(state, stage))

    def warnings(self) -> list[str]:
        """Return the ways in which the trials' files differ from those of the past runs."""
        lines = []
        if self._without_files:
            runs = counted(self._without_files, "run")
            lines.append(f"{runs} looked at no file, and so recorded none. Those trials have today's files.")
        if self._ignored:
            lines.append(
                f"Earlier steps made {listed(sorted(self._ignored))}, which git ignores. Of that, a trial has only "
                "what its stage lists in `reads`, and what the setting worktree.setup makes."
            )
        return lines

    async def start(self, trial: Trial, inputs: dict[str, Any], key: str, mark: MarkAsTrial) -> None:
        variant = trial.variant
        try:
            await self._runtime.start_fork(
                trial.case.id,
                variant.inputs,
                workflow=self._workflow,
                only_step=self._originals[trial.case.id].node_id,
                restore_files=True,
                stage_models={self._stage: variant.model} if variant.model else None,
                agent=variant.agent,
                key=key,
                on_created=mark,
            )
        except InvalidInput as error:
            raise NotRebuilt(str(error)) from None

    def with_originals(self, trials: Sequence[TrialResult]) -> tuple[list[TrialResult], dict[str, str]]:
        """Return the trials, with the baseline's at what the stage first cost, and the reason for each run left out."""
        not_rebuilt = dict(self._not_rebuilt)
        completed = []
        for trial in trials:
            if trial.variant == BASELINE.name:
                stage = self._originals[trial.case_id]
                models = (stage.model,) if stage.model else ()
                trial = attrs.evolve(
                    trial, cost=stage.usage.cost, tokens=stage.usage.tokens, seconds=stage.seconds, models=models
                )
            elif trial.outcome == "not rebuilt":
                not_rebuilt[trial.case_id] = trial.reason
            completed.append(trial)
        return completed, not_rebuilt

    def folder_of(self, state: RunState) -> Path:
        for stage in _stages_named(state, self._stage)[:1]:
            if tree := state.files.worktree_named(worktree_name(stage)):
                return Path(tree.path)
            if setup := state.stage_setups.get(stage.index):
                return Path(setup.cwd)
        return Path(state.created.cwd)
