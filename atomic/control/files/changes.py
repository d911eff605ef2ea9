"""Records what a run has done to files."""

import contextlib
import math
import time
from pathlib import Path

from atomic.actors.journal_writer import RunLog, in_thread
from atomic.actors.recorder import RunRecorder
from atomic.actors.snapshots import all_files, take_snapshot
from atomic.agent.services import Services
from atomic.control.files import untracked
from atomic.journal.events import RunFact, Warned
from atomic.journal.file_events import (
    ChangesKept,
    ChangesSeen,
    FinalContentsRecorded,
    MadeFile,
    MadeFilesFound,
    Parcel,
    ScanFinished,
    Work,
)
from atomic.journal.state import Node, RunState
from atomic.values.errors import InvalidInput
from atomic.values.records import dump
from atomic.workspace import parcels, snapshots
from atomic.workspace.repository import Repository
from atomic.workspace.worktrees import Git, GitFailed, diff_between

_KINDS_THAT_DO_WORK = ("tool", "stage", "prompt")


async def diff_of(state: RunState, stage: Node, services: Services) -> str:
    """Return the diff of what a stage changed, or has changed so far.

    Raises `InvalidInput` if the node is no stage, and `GitFailed` if the stage worked outside a git repository.
    """
    if stage.start.kind != "stage":
        raise InvalidInput(
            f"{stage.start.name!r} is a {stage.start.kind} node, and only a stage's changes are recorded."
        )
    own = [files for node, files in all_files(state) if stage.index in (node.index, node.start.within)]
    if not own:
        return ""
    first, last = own[0], own[-1]
    if not (first.before and last.store and last.root):
        raise GitFailed(f"The changes of stage {stage.start.name!r} were not recorded: that takes a git repository.")
    after = last.after or await take_snapshot(services, Path(last.root))
    return await diff_between(services.processes, Path(last.store), first.before.tree, after.tree)


def _last_work_position(state: RunState) -> int:
    """Return the last position in the journal at which a tool node, a stage or a prompt began or ended."""
    positions = (max(node.opened, node.settled) for node in state.nodes if node.start.kind in _KINDS_THAT_DO_WORK)
    return max(positions, default=0)


def work_of(state: RunState, until: float | None = None) -> Work:
    """Return when a run's steps may have written files, and the paths that they are known to have changed.

    A fork that shares its source's folder includes the source's work. An open step lasts `until`, or until now.
    """
    inherited = state.files.inherited
    paths = set(inherited.paths)
    latest = latest_parcel(state)
    if latest:
        paths.update(latest.changed)
    for _, files in all_files(state):
        paths.update(files.changed or ())
    steps = [*untracked.writers(state), *filter(_has_output, state.nodes)]
    own_spans = [(node.start.at, node.ended_at or until or time.time()) for node in steps]
    return Work(_merged([*inherited.spans, *own_spans]), tuple(sorted(paths)))


def _merged(spans: list[tuple[float, float]]) -> tuple[tuple[float, float], ...]:
    """Return spans of time in order, joining those that overlap or that a file's time cannot tell apart."""
    merged: list[tuple[float, float]] = []
    for began, ended in sorted(spans):
        if merged and began <= merged[-1][1] + parcels.CLOCK_TICK:
            previous_began, previous_ended = merged[-1]
            merged[-1] = (previous_began, max(previous_ended, ended))
        else:
            merged.append((began, ended))
    return tuple(merged)


def _has_output(node: Node) -> bool:
    """Return whether a step is a stage or a prompt whose answer was written to an `output` file."""
    if node.start.kind not in ("stage", "prompt") or not node.outcome:
        return False
    return "output" in (node.outcome.value or ())


def _git_of(folder: Path, services: Services) -> Git | None:
    """Return git for the repository that a folder is in, or `None` if it is in none."""
    repository = Repository.around(folder)
    return Git(services.processes, repository.root) if repository else None


async def _pack(state: RunState, services: Services, git: Git, detail: parcels.Detail) -> Parcel | None:
    """Return the run's changes to a repository, or `None` if it has made none."""
    repository = Repository.around(git.folder)
    if repository:
        repository.exclude(file.resolve() for file in services.hidden)
    work = await in_thread(work_of, state, math.inf)
    if not work.spans:
        return None
    return await parcels.pack(git, work, detail)


async def _made_files(
    state: RunState, services: Services, git: Git | None, parcel: Parcel | None
) -> dict[str, MadeFile]:
    """Return the files that the run made or changed: those in `parcel`, and those that git does not track."""
    folder = Path(state.created.cwd)
    in_git: dict[str, bool] = {}
    if git and parcel:
        in_git = {parcels.seen_from(folder, git, path): bool(before) for path, (before, _) in parcel.edits.items()}
    return await untracked.find_made_files(state, services, in_git)


def _is_new(state: RunState, event: RunFact) -> bool:
    """Return whether an event says something that the run's state does not have yet.

    Values are compared as they are stored, because storing changes a path that is not valid text.
    """
    match event:
        case FinalContentsRecorded():
            return dump(event.contents) != dump(state.files.final_contents)
        case ChangesKept():
            return dump(event.parcel) != dump(state.files.kept)
        case ChangesSeen():
            return dump(event.parcel) != dump(state.files.seen)
        case MadeFilesFound():
            return dump(event.files) != dump(state.files.made)
        case ScanFinished():
            return event.through != state.files.scanned_through.get(event.scan)
        case Warned():
            return event.text != state.warnings.get((event.kind, event.subject))
    return True


async def keep_changes(log: RunLog, services: Services) -> None:
    """Record how a stopping run left the files that it changed and, if it can be resumed, the changes themselves.

    It never raises, or the run would not be released. A host's `admission` may refuse git with any error.
    """
    if not services.settings.get("workflows.snapshots", bool, True):
        return
    state = log.state
    at = state.updated_at
    position = _last_work_position(state)
    git = _git_of(Path(state.created.cwd), services)
    events: list[RunFact] = []
    parcel = None
    if git:
        try:
            paths = _changed_by_stages(state, git)
            if paths:
                contents = await snapshots.contents(git, paths)
                events.append(FinalContentsRecorded(at, {path: contents.get(path) for path in sorted(paths)}))
            can_resume_elsewhere = not state.final and log.store.location != ":memory:"
            if can_resume_elsewhere or any(node.start.kind == "tool" for node in state.nodes):
                parcel = await _pack(state, services, git, "whole" if can_resume_elsewhere else "objects")
                events += [ChangesKept(at, parcel), ChangesSeen(at, None), ScanFinished(at, "kept", position)]
        except Exception as error:
            if not state.final:
                events.append(Warned(at, "parcel", f"The run's changes to files are not kept in the journal: {error}"))
    # If the run has done no work since the last scan, another would only forget the files that were lost since.
    if state.files.scanned_through.get("made") != position:
        with contextlib.suppress(Exception):
            events.append(MadeFilesFound(at, await _made_files(state, services, git, parcel)))
            events.append(ScanFinished(at, "made", position))
            if not git:
                events.append(ScanFinished(at, "seen", position))
    for event in events:
        if _is_new(state, event):
            log.append(event, sync=not isinstance(event, ScanFinished))


def _changed_by_stages(state: RunState, git: Git) -> set[str]:
    """Return the paths that the run's stages changed in this checkout."""
    paths: set[str] = set()
    for _, files in all_files(state):
        if files.root == str(git.folder):
            paths.update(files.changed or ())
    return paths


async def _record_new(recorder: RunRecorder, events: list[RunFact]) -> int:
    """Record the events that say something new, and return their size in bytes."""
    new_events = [event for event in events if _is_new(recorder.state, event)]
    for event in new_events:
        recorder.record(event)
    if new_events:
        await recorder.log.flushed()  # The next findings are compared with these.
    return len(dump(new_events))


def _changes_seen(parcel: Parcel | None, now: float) -> ChangesSeen:
    """Return the event for a scan. One that found nothing still replaces what the run kept at its last stop."""
    return ChangesSeen(now, parcel or Parcel(""))


async def scan_git_changes(recorder: RunRecorder, services: Services) -> int:
    """Record which files a working run has changed in git, without the changes. Return the bytes recorded."""
    git = _git_of(Path(recorder.state.created.cwd), services)
    parcel = await _pack(recorder.state, services, git, "ids") if git else None
    return await _record_new(recorder, [_changes_seen(parcel, recorder.clock())])


async def scan_all_changes(recorder: RunRecorder, services: Services) -> int:
    """Record which files a working run has changed, in git or not, and which steps may have written each.

    Return the bytes recorded. It does nothing unless a step that may write has finished since the last scan.
    """
    state = recorder.state
    position = state.version
    writers = await in_thread(untracked.writers, state)
    last_finished = max((node.settled for node in writers), default=0)
    if recorder.stopping or last_finished <= untracked.scanned_through(state):
        return 0
    with contextlib.suppress(Exception):  # The steps stay unscanned.
        git = _git_of(Path(state.created.cwd), services)
        parcel = await _pack(state, services, git, "ids") if git else None
        made = await _made_files(state, services, git, parcel)
        # A writer that began during the scan may have changed the files' times.
        is_complete = len(await in_thread(untracked.writers, state)) == len(writers)
        events: list[RunFact] = []
        if git:
            events.append(_changes_seen(parcel, recorder.clock()))
        events.append(MadeFilesFound(recorder.clock(), made))
        if is_complete:
            events.append(ScanFinished(recorder.clock(), "seen", position))
        return await _record_new(recorder, events)
    return 0


def has_kept_changes(state: RunState) -> bool:
    """Return whether the run has kept all its changes. It has not if it worked after its last stop and was killed."""
    return state.files.scanned_through.get("kept") == _last_work_position(state)


def latest_parcel(state: RunState) -> Parcel | None:
    """Return the run's changes as of its last scan or stop.

    Unless the run `has_kept_changes`, the result can show that changes are missing, but may not restore them.
    """
    return state.files.seen or state.files.kept
