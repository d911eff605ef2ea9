"""The files before and after each prompt that may have changed them. The journal notes them, and git holds them."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

import attrs

from atomic.actors.steps import Steps
from atomic.agent.services import Services
from atomic.journal.events import Warned
from atomic.journal.file_events import CheckoutMarked, PromptFiles, PromptFilesRecorded, Snapshot
from atomic.journal.state import Node, RunState
from atomic.values.errors import AtomicError
from atomic.workspace import snapshots
from atomic.workspace.repository import Repository
from atomic.workspace.worktrees import Git, GitFailed, snapshot

MOST_PATHS = 5000


def files_of(state: RunState, node: Node) -> PromptFiles | None:
    return state.files.of_prompts.get(node.index)


def all_files(state: RunState) -> Iterator[tuple[Node, PromptFiles]]:
    for node in state.nodes:
        if node.start.kind in ("stage", "prompt") and (files := files_of(state, node)):
            yield node, files


def note_files(steps: Steps, index: int, files: PromptFiles) -> None:
    steps.record(PromptFilesRecorded(time.time(), index, files))


async def moment_of(services: Services, folder: Path) -> Snapshot:
    tree = await snapshot(services.processes, folder, hidden=services.hidden)
    return Snapshot(await Git(services.processes, folder).commit("HEAD"), tree)


async def keep_moments(steps: Steps, store: str, *moments: Snapshot | None) -> None:
    objects = [each for moment in moments if moment for each in (moment.tree, moment.head)]
    await snapshots.keep(Git(steps.services.processes, Path(store)), steps.state.run_id, *objects)


@contextlib.contextmanager
def _optional(steps: Steps) -> Iterator[None]:
    """Without a snapshot the stage still does its work, and a fork runs it again."""
    try:
        yield
    except (AtomicError, OSError) as error:
        steps.record(Warned(time.time(), "snapshot", f"The files could not be recorded: {error}"))


def _note_if_moved(steps: Steps, repository: Repository) -> None:
    """After a kill, a resume must know the checkout in which the run last wrote, by a tool or by a stage."""
    mark = steps.state.files.checkout_mark
    if mark and not (repository.own / mark).exists() and repository == Repository.around(Path(steps.state.created.cwd)):
        steps.record(CheckoutMarked(time.time(), repository.identify()))


async def record_before(steps: Steps, node: Node, cwd: Path) -> None:
    """Once for a prompt, however often it is resumed."""
    if files_of(steps.state, node):
        return
    files = PromptFiles()
    if steps.services.settings.get("workflows.snapshots", bool, True) and (found := Repository.around(cwd.resolve())):
        with _optional(steps):
            before = await moment_of(steps.services, cwd)
            await keep_moments(steps, str(found.common), before)
            files = PromptFiles(str(found.root), str(found.common), before)
            _note_if_moved(steps, found)
    note_files(steps, node.index, files)
    await steps.flushed()


async def record_after(steps: Steps, node: Node, cwd: Path) -> None:
    files = files_of(steps.state, node)
    if not (files and files.before and (found := Repository.around(cwd.resolve()))):
        return
    with _optional(steps):
        after, changed = await moment_of(steps.services, cwd), {}
        if after != files.before:
            await keep_moments(steps, str(found.common), after)
            changed = await snapshots.changes(Git(steps.services.processes, cwd), files.before.tree, after.tree)
        known = changed if len(changed) <= MOST_PATHS else None
        note_files(steps, node.index, attrs.evolve(files, after=after, changed=known))


async def forget_snapshots(state: RunState, services: Services) -> None:
    for store in {files.store for _, files in all_files(state)}:
        if store and Path(store).is_dir():
            try:
                await snapshots.forget(Git(services.processes, Path(store)), state.run_id)
            except GitFailed as error:
                services.diagnose(store, str(error))
