"""A run's changes to files: what a stage did, and what a run leaves behind."""

import contextlib
import math
import time
from pathlib import Path

import msgspec

from atomic.actors.journal_writer import RunLog, in_thread
from atomic.actors.recorder import Recorder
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
    combined,
)
from atomic.journal.state import Node, RunState
from atomic.values.errors import InvalidInput, WorkflowRunNotResumableError
from atomic.values.records import dump
from atomic.workspace import parcels, snapshots
from atomic.workspace.repository import Repository
from atomic.workspace.worktrees import Git, GitFailed, diff_between

_WORKERS = ("tool", "stage", "prompt")


async def diff_of(state: RunState, stage: Node, services: Services) -> str:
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


def _progress(state: RunState) -> int:
    return max((max(node.opened, node.settled) for node in state.nodes if node.start.kind in _WORKERS), default=0)


def work_of(state: RunState, until: float | None = None) -> Work:
    """With that of the run that it was forked from, if they share a folder. Open steps last `until`, or until now."""
    inherited = state.files.inherited
    latest = latest_parcel(state)
    paths = {*inherited.paths, *(latest.changed if latest else ())}
    paths.update(path for _, files in all_files(state) for path in files.changed or ())
    steps = [*untracked.writers(state), *filter(_has_output, state.nodes)]
    own = [(node.start.at, node.ended_at or until or time.time()) for node in steps]
    spans: list[tuple[float, float]] = []
    for began, ended in sorted([*inherited.spans, *own]):
        if spans and began <= spans[-1][1] + parcels.CLOCK_TICK:
            spans[-1] = spans[-1][0], max(spans[-1][1], ended)
        else:
            spans.append((began, ended))
    return Work(tuple(spans), tuple(sorted(paths)))


def _has_output(node: Node) -> bool:
    return node.start.kind in ("stage", "prompt") and bool(node.outcome and "output" in (node.outcome.value or ()))


def _git_of(folder: Path, services: Services) -> Git | None:
    return Git(services.processes, repository.root) if (repository := Repository.around(folder)) else None


async def _pack(state: RunState, services: Services, git: Git, detail: parcels.Detail) -> Parcel | None:
    if repository := Repository.around(git.folder):
        repository.exclude(file.resolve() for file in services.hidden)
    work = await in_thread(work_of, state, math.inf)
    return await parcels.pack(git, work, detail) if work.spans else None


async def _made_files(
    state: RunState, services: Services, git: Git | None, parcel: Parcel | None
) -> dict[str, MadeFile]:
    folder, edits = Path(state.created.cwd), parcel.edits if parcel else {}
    in_git = {parcels.seen_from(folder, git, path): bool(old) for path, (old, _) in edits.items() if git}
    return await untracked.find(state, services, in_git)


def _is_new(state: RunState, event: RunFact) -> bool:
    """Values are compared as they are stored, because storing changes a path that is not valid text."""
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
    """As a run stops, record how it left the files that it changed, and if it can go on, its changes themselves.

    It never raises, or the run would not be released. A host's `admission` may refuse git with any error.
    """
    if not services.settings.get("workflows.snapshots", bool, True):
        return
    state = log.state
    at, progress = state.updated_at, _progress(state)
    git = _git_of(Path(state.created.cwd), services)
    found: list[RunFact] = []
    parcel = None
    try:
        own = [files for _, files in all_files(state) if git and files.root == str(git.folder)]
        if git and (paths := {path for files in own for path in files.changed or ()}):
            now = await snapshots.contents(git, paths)
            found.append(FinalContentsRecorded(at, {path: now.get(path) for path in sorted(paths)}))
        whole = not state.final and log.store.location != ":memory:"
        if git and (whole or any(node.start.kind == "tool" for node in state.nodes)):
            parcel = await _pack(state, services, git, "whole" if whole else "objects")
            found += [ChangesKept(at, parcel), ChangesSeen(at, None), ScanFinished(at, "kept", progress)]
    except Exception as error:
        if not state.final:
            found.append(Warned(at, "parcel", f"The run's changes to files are not kept in the journal: {error}"))
    if state.files.scanned_through.get("made") != progress:  # Or it would forget what has since been lost.
        with contextlib.suppress(Exception):
            found.append(MadeFilesFound(at, await _made_files(state, services, git, parcel)))
            found.append(ScanFinished(at, "made", progress))
            if not git:
                found.append(ScanFinished(at, "seen", progress))
    for event in found:
        if _is_new(state, event):
            log.append(event, sync=not isinstance(event, ScanFinished))


async def _record_new(recorder: Recorder, found: list[RunFact]) -> int:
    """Record those that tell something new, and return their size in bytes."""
    news = [event for event in found if _is_new(recorder.state, event)]
    for event in news:
        recorder.record(event)
    if news:
        await recorder.log.flushed()  # The next findings are compared with these.
    return len(dump(news))


def _seen(parcel: Parcel | None, now: float) -> ChangesSeen:
    """Return the event for a scan. One that found nothing still replaces what the run kept at its last stop."""
    return ChangesSeen(now, parcel or Parcel(""))


async def note_parcel(recorder: Recorder, services: Services) -> int:
    """While a run works in git: which files it has changed, but not the changes. Returns the size of what is new."""
    git = _git_of(Path(recorder.state.created.cwd), services)
    parcel = await _pack(recorder.state, services, git, "ids") if git else None
    return await _record_new(recorder, [_seen(parcel, recorder.clock())])


async def note_so_far(recorder: Recorder, services: Services) -> int:
    """The same, and which steps were at work on each file, in git or not."""
    state = recorder.state
    through, writers = state.version, await in_thread(untracked.writers, state)
    if recorder.stopping or max((node.settled for node in writers), default=0) <= untracked.seen_through(state):
        return 0
    with contextlib.suppress(Exception):  # The steps stay unseen.
        git = _git_of(Path(state.created.cwd), services)
        parcel = await _pack(state, services, git, "ids") if git else None
        made = await _made_files(state, services, git, parcel)
        is_complete = len(await in_thread(untracked.writers, state)) == len(writers)
        found: list[RunFact] = [_seen(parcel, recorder.clock())] if git else []
        found.append(MadeFilesFound(recorder.clock(), made))
        if is_complete:  # A newer writer may have changed files' times.
            found.append(ScanFinished(recorder.clock(), "seen", through))
        return await _record_new(recorder, found)
    return 0


def is_recorded(state: RunState) -> bool:
    """Not so if the run has worked since it last stopped, and then crashed."""
    return state.files.scanned_through.get("kept") == _progress(state)


def latest_parcel(state: RunState) -> Parcel | None:
    """Unless the run `is_recorded`, it tells only what is missing, and only as of the last look."""
    return state.files.seen or state.files.kept


def _listed(paths: list[str]) -> str:
    return ", ".join(paths[:10]) + f" and {len(paths) - 10} more" * (len(paths) > 10)


def _never_seen(state: RunState) -> list[str]:
    """A tool that is called too quickly for each call to be looked at is judged by its earlier calls."""
    unseen = {node.index for node in untracked.unseen_tools(state) if node.index not in state.files.scanned_tools}
    seen = {node.start.name for node in state.nodes if node.settled and node.index not in unseen}
    return sorted(map(repr, {state.nodes[index].start.name for index in unseen} - seen))


async def _lacking_since_a_kill(state: RunState, folder: Path, services: Services) -> str | None:
    """A killed run has kept nothing, but its last look and its stages' snapshots tell what another clone lacks."""
    if not (repository := Repository.around(folder)):
        return None
    git, original = Git(services.processes, repository.root), Repository.around(Path(state.created.cwd))
    root, seen = str(original.root) if original else state.created.cwd, untracked.seen_through(state)
    stages = sorted(all_files(state), key=lambda each: each[0].settled)
    later = [files for node, files in stages if node.settled > seen and files.root == root and files.changed]
    parcel = latest_parcel(state) or Parcel("")
    if later and (last := later[-1].after):
        changed = combined(parcel.changed, *(files.changed or {} for files in later))
        parcel = msgspec.structs.replace(parcel, tree=last.tree, changed=changed)
    if mark := state.files.checkout_mark:
        moved = not (repository.own / mark).exists()
    else:
        moved = parcel.tree is not None and await parcels.is_elsewhere(git, parcel.tree)
    if not moved:
        return None
    if lost := await parcels.missing(git, parcel):
        return f"made changes in another checkout that {folder} lacks: {_listed(lost)}"
    if mark and (unseen := _never_seen(state)):
        return f"was killed in another checkout before it could note what these steps did to files: {_listed(unseen)}"
    return None


async def require_changes(state: RunState, folder: Path, services: Services, restore: bool) -> None:
    """Refuses to go on without the changes that the run had made when it stopped, or brings them back."""
    run = state.run_id[:8]
    parcel, git = state.files.kept, _git_of(folder, services)
    if not is_recorded(state):
        kept = parcel is not None and bool(parcel.patch or parcel.bundle)  # From a stop before the kill.
        if parcel and git and kept and restore:
            await parcels.unpack(git, parcel)
        if lacking := await _lacking_since_a_kill(state, folder, services):
            advice = "Resume it there, or go on without its changes with --keep-files."
            advice += " --restore-files brings back those that it had made by its last stop." * (kept and not restore)
            raise WorkflowRunNotResumableError(f"Run {run} {lacking}.\n{advice}", state.run_id)
        return
    if not parcel:
        return
    if git:
        if restore:
            return await parcels.unpack(git, parcel)
        lost = await parcels.missing(git, parcel)
    else:
        lost = ["its git repository"]
    if lost:
        moved = "" if str(folder) == state.created.cwd else " --cwd ."
        raise WorkflowRunNotResumableError(
            f"Run {run} had made changes that are gone from {folder}: {_listed(lost)}.\n"
            f"Go on without them with --keep-files, or restore them: atomic resume {run} --restore-files{moved}",
            state.run_id,
        )
