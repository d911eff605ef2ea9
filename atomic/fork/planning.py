"""The plan of a fork: where it starts, which answers it has, and which steps run again because of files."""

import os
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

import attrs
import msgspec

from atomic.actors.journal_writer import in_thread
from atomic.control.files.history import History, history_of
from atomic.control.host import Host
from atomic.control.launching import check_model
from atomic.fork import rewinding
from atomic.fork.inspection import Inspection
from atomic.fork.lineage import is_question, key_of
from atomic.fork.report import StaleStep, stale_steps, steps_redone
from atomic.journal.changes import CHECKOUT, FilesChanged
from atomic.journal.contents import NewContent, keep_contents
from atomic.journal.events import RunCreated, RunFact, Warned
from atomic.journal.fork_events import EarlierBase, ForkPlan
from atomic.journal.selectors import find_step, question_of
from atomic.journal.state import Node, RunState
from atomic.journal.store import Store
from atomic.values.errors import AtomicError, InvalidInput
from atomic.values.records import Json
from atomic.values.spelling import did_you_mean
from atomic.workspace.checkpoint_store import contents_of, keep_checkpoints
from atomic.workspace.repository import Repository


@attrs.frozen
class Preparation:
    """What a fork starts with, once its files have been looked at or restored."""

    plan: ForkPlan
    history: History
    """The source's changes to files."""
    stale: tuple[StaleStep, ...] = ()
    """The steps that would be reused, although someone else has since changed a file that they could have read."""
    facts: tuple[RunFact, ...] = ()
    """Events with which the fork's journal must begin."""


def plan_for(
    source: RunState, start: str | None, retry_failed: bool, replies: Mapping[int, Json], actor: str
) -> ForkPlan:
    """Return the plan that a request for a fork asks for. Raises `InvalidInput` if a step or a reply is wrong."""
    accepted = {}
    for index, reply in replies.items():
        if not (0 <= index < len(source.nodes) and is_question(source, source.nodes[index])):
            raise InvalidInput(f"Step {index} of run {source.run_id[:8]} is no question that its workflow asked.")
        accepted[index] = question_of(source.nodes[index]).accept(reply)
    return ForkPlan(_step_named(source, start).index if start else None, retry_failed, accepted, actor)


def stopping_after(source: RunState, plan: ForkPlan, step: str, *, only: bool) -> ForkPlan:
    """Return a plan that stops after this step. Raises `InvalidInput` if the fork could never get to it."""
    last = _step_named(source, step)
    if source.is_inner_gate(last) or "setup" in last.details:
        raise InvalidInput(f"A fork cannot stop after {step!r}, which is a part of another step.")
    return msgspec.structs.replace(plan, last=key_of(last), only_last=only)


def check_stage_models(host: Host, source: RunState, created: RunCreated, models: Mapping[str, str]) -> None:
    """Raise `InvalidInput` unless each name or glob matches a stage of the source, and its model is known."""
    stages = [node for node in source.nodes if node.start.kind == "stage"]
    for pattern, model in models.items():
        matched = [node for node in stages if node.start.name == pattern or fnmatchcase(node.start.name, pattern)]
        if not matched:
            hint = did_you_mean(pattern, dict.fromkeys(node.start.name for node in stages))
            raise InvalidInput(f"Run {source.run_id[:8]} has no stage {pattern!r}.{hint}")
        if not model:
            raise InvalidInput(f"The model for stage {pattern!r} is empty.")
        setups = (source.stage_setups.get(node.index) for node in matched)
        is_external = created.agent not in (None, "atomic") or any(setup and setup.agent for setup in setups)
        if model != "auto" and not is_external:  # An external agent has its own names for models.
            check_model(host, model)


def _step_named(source: RunState, selector: str) -> Node:
    try:
        return find_step(source, selector)
    except AtomicError as error:  # No run is made, so it is a mistake in the request.
        raise InvalidInput(str(error)) from None


async def on_todays_files(
    host: Host, source: RunState, created: RunCreated, plan: ForkPlan, *, rerun: bool
) -> Preparation:
    """Prepare a fork that works on the files as they are. With `rerun`, the steps that may be stale run again."""
    services = host.services
    history = await history_of(host.store, services.processes, source)
    root = _top_of(Path(created.cwd))
    was_read = any(read.folder == CHECKOUT for reads in source.files.reads.values() for read, _ in reads)
    now = await rewinding.take_checkpoint(services, created.run_id, root) if was_read else None
    redone = await in_thread(steps_redone, source, plan) if history.events else ()
    inspection = Inspection(source, history, root, services, _own_source_of(source, created, root), redone)
    found = await inspection.findings(now)
    plan = msgspec.structs.replace(
        plan,
        repeated=found.stale | found.lost if rerun else found.lost,
        missing=frozenset(found.missing),
        bases=found.bases,
        checkpoint=now.id if now else None,
    )
    return Preparation(plan, history, stale_steps(source, plan, found.stale) if found.stale else ())


async def on_restored_files(host: Host, source: RunState, created: RunCreated, plan: ForkPlan) -> Preparation:
    """Prepare a fork that works in a new worktree, which this makes and sets as `created.cwd`.

    The worktree has the files as they were before the step at which the fork starts.
    """
    if plan.start is None:
        raise InvalidInput("--restore-files needs --from or --only: the step before which to take the files.")
    folder = Path(created.cwd)
    repository = Repository.around(folder)
    if repository is None:
        raise InvalidInput(f"{folder} is not in a git repository, so the files of the run were not recorded.")
    history = await history_of(host.store, host.services.processes, source)
    step = source.nodes[plan.start]
    before = await in_thread(rewinding.files_before, source, history, step)
    restored = await rewinding.worktree_with(before, history, repository.root, host.services, created.run_id)
    cwd = Path(restored.opened.path) / folder.relative_to(repository.root)
    cwd.mkdir(parents=True, exist_ok=True)
    created.cwd = str(cwd)
    facts: list[RunFact] = [restored.opened]
    if restored.uncommitted.files:
        await in_thread(_keep_edits_of_tracked_files, host.store, created.run_id, restored)
        facts.append(FilesChanged(created.at, (), CHECKOUT, restored.checkpoint.head, restored.uncommitted))
    if before.checkpoint is None and (CHECKOUT in source.files.checkpoints or CHECKOUT in history.folders()):
        text = (
            f"This host has no checkpoint from before {step.start.name!r}. "
            "The fork has today's files, with the changes from that step on taken out."
        )
        facts.append(Warned(created.at, "rewind", text))
    head = str(restored.opened.base)
    trees = source.files.worktrees.values()
    plan = msgspec.structs.replace(
        plan,
        missing=frozenset(path for event in history.events for path in event.change.appeared),
        bases={tree.name: EarlierBase(head, tree.base, tree.ref) for tree in trees if tree.base},
        checkpoint=restored.checkpoint.id,
        restored_changes=before.changes,
    )
    return Preparation(plan, history, facts=tuple(facts))


def _keep_edits_of_tracked_files(store: Store, run_id: str, restored: rewinding.Restored) -> None:
    """Store what it takes to make a restored worktree again.

    An untracked file that no step touched may be private, so it stays out of the journal, which then names it as lost.
    """
    edits = restored.uncommitted.files.values()
    tracked = contents_of(restored.checkpoint, {edit.after.content for edit in edits if edit.before and edit.after})
    named = {edit.after.content for edit in edits if edit.after}
    keep_contents(store, run_id, [NewContent(content, tracked.get(content)) for content in named])


def share_checkpoints(source: RunState, fork_id: str) -> None:
    """Keep the checkpoints that the source's steps started from for as long as the fork exists too. It blocks."""
    reads = (read for of_step in source.files.reads.values() for read, _ in of_step)
    keep_checkpoints({read.checkpoint for read in reads if read.checkpoint}, fork_id)


def _top_of(folder: Path) -> Path:
    repository = Repository.around(folder)
    return repository.root if repository else folder


def _own_source_of(source: RunState, created: RunCreated, root: Path) -> Callable[[str], bool]:
    """Return what tells whether a path under `root` is a part of the workflow, as the source or the fork has it."""
    files = {source.source, created.source}
    for project, code in ((source.root, source.code.current), (created.root or created.project, created.code)):
        files.update(os.path.join(project, file.path) for file in (code.files if code else ()))
    own = {os.path.relpath(file, root) for file in files if file}
    return lambda path: path in own or ".atomic" in path.split("/")
