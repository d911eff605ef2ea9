"""The files before and after each prompt that may have changed them. The journal names them, and git holds them."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from atomic.actors.recorder import RunRecorder
from atomic.agent.services import Services
from atomic.journal.events import Warned
from atomic.journal.file_events import CheckoutMarked, PromptFiles, PromptFilesRecorded, Snapshot
from atomic.journal.state import Node, RunState
from atomic.values.errors import AtomicError
from atomic.workspace import snapshots
from atomic.workspace.repository import Repository
from atomic.workspace.worktrees import Git, GitFailed, snapshot

MOST_PATHS = 5000
"""If a prompt changes more files than this, the journal does not list them."""


def files_of(state: RunState, node: Node) -> PromptFiles | None:
    """Return what is recorded of a prompt's files, or `None` if it called no tool that writes."""
    return state.files.of_prompts.get(node.index)


def all_files(state: RunState) -> Iterator[tuple[Node, PromptFiles]]:
    """Yield each prompt that may have changed files, with what is recorded of them."""
    for index in sorted(state.files.of_prompts):
        yield state.nodes[index], state.files.of_prompts[index]


def record_files(recorder: RunRecorder, index: int, files: PromptFiles) -> None:
    """Queue what is known of a prompt's files, in place of what was known before."""
    recorder.record(PromptFilesRecorded(recorder.clock(), index, files))


async def take_snapshot(services: Services, folder: Path) -> Snapshot:
    """Return the folder's commit and the tree of its files as they are now."""
    tree = await snapshot(services.processes, folder, hidden=services.hidden)
    return Snapshot(await Git(services.processes, folder).commit("HEAD"), tree)


async def keep_snapshots(services: Services, run_id: str, store: str, *taken: Snapshot | None) -> None:
    """Keep git from collecting these snapshots, in the repository at `store`, for as long as the run exists."""
    objects = []
    for each in taken:
        if each is not None:
            objects += [each.tree, each.head]
    await snapshots.keep(Git(services.processes, Path(store)), run_id, *objects)


@contextlib.contextmanager
def _warning_on_failure(recorder: RunRecorder) -> Iterator[None]:
    """Turn a failure into a warning. Without a snapshot the stage still does its work, and a fork runs it again."""
    try:
        yield
    except (AtomicError, OSError) as error:
        recorder.record(Warned(recorder.clock(), "snapshot", f"The files could not be recorded: {error}"))


def _record_checkout_if_new(recorder: RunRecorder, repository: Repository) -> None:
    """Record the checkout if the run has moved to it. After a kill, a resume must know where the run last wrote."""
    mark = recorder.state.files.checkout_mark
    if not mark or (repository.own / mark).exists():
        return
    if repository == Repository.around(Path(recorder.state.created.cwd)):
        recorder.record(CheckoutMarked(recorder.clock(), repository.identify()))


async def record_before(recorder: RunRecorder, services: Services, node: Node, cwd: Path) -> None:
    """Commit the files as a prompt finds them. This is done once, however often the prompt is resumed."""
    if files_of(recorder.state, node):
        return
    files = PromptFiles()
    wanted = services.settings.get("workflows.snapshots", bool, True)
    repository = Repository.around(cwd.resolve()) if wanted else None
    if repository:
        with _warning_on_failure(recorder):
            before = await take_snapshot(services, cwd)
            await keep_snapshots(services, recorder.state.run_id, str(repository.common), before)
            files = PromptFiles(str(repository.root), str(repository.common), before)
            _record_checkout_if_new(recorder, repository)
    record_files(recorder, node.index, files)
    await recorder.flushed()


async def record_after(recorder: RunRecorder, services: Services, node: Node, cwd: Path) -> None:
    """Queue the files as a prompt leaves them, and which of them it changed."""
    files = files_of(recorder.state, node)
    if files is None or files.before is None:
        return
    repository = Repository.around(cwd.resolve())
    if repository is None:
        return
    with _warning_on_failure(recorder):
        after = await take_snapshot(services, cwd)
        changed = {}
        if after != files.before:
            await keep_snapshots(services, recorder.state.run_id, str(repository.common), after)
            changed = await snapshots.changes(Git(services.processes, cwd), files.before.tree, after.tree)
        listed = changed if len(changed) <= MOST_PATHS else None
        record_files(recorder, node.index, msgspec.structs.replace(files, after=after, changed=listed))


async def forget_snapshots(state: RunState, services: Services) -> None:
    """Let git collect a run's snapshots. A failure becomes a diagnostic."""
    for store in {files.store for _, files in all_files(state)}:
        if store and Path(store).is_dir():
            try:
                await snapshots.forget(Git(services.processes, Path(store)), state.run_id)
            except GitFailed as error:
                services.diagnose(store, str(error))
