"""A run's changes to files: what a stage did, and what a run leaves behind."""

import contextlib
import math
import time
from pathlib import Path

import attrs

from atomic.actors.snapshots import all_files, moment_of
from atomic.actors.steps import Steps
from atomic.actors.writer import RunLog, in_thread
from atomic.agent.services import Services
from atomic.control.fork import untracked
from atomic.journal.events import RunNoted
from atomic.journal.state import Node, RunState
from atomic.system import parcels, snapshots
from atomic.system.repository import Repository
from atomic.system.worktrees import Git, GitFailed, diff_between
from atomic.values.errors import InvalidInput, WorkflowRunNotResumableError
from atomic.values.records import Json, dump, from_json, to_json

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
    after = last.after or await moment_of(services, Path(last.root))
    return await diff_between(services.processes, Path(last.store), first.before.tree, after.tree)


def _progress(state: RunState) -> int:
    return max((max(node.opened, node.settled) for node in state.nodes if node.start.kind in _WORKERS), default=0)


def _latest_note(state: RunState) -> Json:
    """A look has a note of its own, so that it leaves what the run kept at its last stop."""
    return state.notes.get("parcel seen") or state.notes.get("parcel")


def _as_seen(parcel: parcels.Parcel | None) -> dict[str, Json]:
    return {"parcel seen": to_json(parcel or parcels.Parcel(""), compact=True)}


def work_of(state: RunState, until: float | None = None) -> parcels.Work:
    """With that of the run that it was forked from, if they share a folder. Open steps last `until`, or until now."""
    inherited = from_json(state.notes.get("inherited work", {}), parcels.Work)
    paths = {*inherited.paths, *((_latest_note(state) or {}).get("changed") or ())}
    paths.update(path for _, files in all_files(state) for path in files.changed or ())
    steps = [*untracked.writers(state), *filter(_has_output, state.nodes)]
    own = [(node.start.at, node.ended_at or until or time.time()) for node in steps]
    spans: list[tuple[float, float]] = []
    for began, ended in sorted([*inherited.spans, *own]):
        if spans and began <= spans[-1][1] + parcels.CLOCK_TICK:
            spans[-1] = spans[-1][0], max(spans[-1][1], ended)
        else:
            spans.append((began, ended))
    return parcels.Work(tuple(spans), tuple(sorted(paths)))


def _has_output(node: Node) -> bool:
    return node.start.kind in ("stage", "prompt") and bool(node.outcome and "output" in (node.outcome.value or ()))


def _git_of(folder: Path, services: Services) -> Git | None:
    return Git(services.processes, repository.root) if (repository := Repository.around(folder)) else None


async def _pack(state: RunState, services: Services, git: Git, detail: parcels.Detail) -> parcels.Parcel | None:
    if repository := Repository.around(git.folder):
        repository.exclude(file.resolve() for file in services.hidden)
    work = await in_thread(work_of, state, math.inf)
    return await parcels.pack(git, work, detail) if work.spans else None


async def _made(state: RunState, services: Services, git: Git | None, parcel: parcels.Parcel | None) -> Json:
    folder, edits = Path(state.created.cwd), parcel.edits if parcel else {}
    in_git = {parcels.seen_from(folder, git, path): bool(old) for path, (old, _) in edits.items() if git}
    return to_json(await untracked.find(state, services, in_git)) or None


def _news(state: RunState, notes: dict[str, Json]) -> dict[str, Json]:
    return {name: value for name, value in notes.items() if dump(state.notes.get(name)) != dump(value)}


async def keep_changes(log: RunLog, services: Services) -> None:
    """As a run stops: how it left the files that it changed, and if it can go on, its changes themselves.

    It never raises, or the run would not be released. A host's `admission` may refuse git with any error.
    """
    if not services.settings.get("workflows.snapshots", bool, True):
        return
    state, notes, parcel = log.state, dict[str, Json](), None
    git, progress = _git_of(Path(state.created.cwd), services), _progress(state)
    try:
        own = [files for _, files in all_files(state) if git and files.root == str(git.folder)]
        if git and (paths := {path for files in own for path in files.changed or ()}):
            now = await snapshots.contents(git, paths)
            notes["files left"] = {path: now.get(path) for path in sorted(paths)}
        whole = not state.final and log.store.location != ":memory:"
        if git and (whole or any(node.start.kind == "tool" for node in state.nodes)):
            parcel = await _pack(state, services, git, "whole" if whole else "objects")
            notes["parcel"] = parcel and to_json(parcel, compact=True)
            notes |= {"parcel seen": None, "parcel through": progress}
    except Exception as error:
        if not state.final:
            notes["warning parcel"] = f"The run's changes to files are not kept in the journal: {error}"
    if state.notes.get("untracked through") != progress:  # Or it would forget what has since been lost.
        with contextlib.suppress(Exception):
            notes |= {"untracked": await _made(state, services, git, parcel), "untracked through": progress}
            notes |= {} if git else {"seen through": progress}
    for name, value in _news(state, notes).items():
        log.append(RunNoted(state.updated_at, name, value), sync=not name.endswith(" through"))


async def _note(steps: Steps, notes: dict[str, Json]) -> int:
    for name, value in (news := _news(steps.state, notes)).items():
        steps.record(name, value)
    if news:
        await steps.log.flushed()  # The next notes are compared with these.
    return len(dump(news))


async def note_parcel(steps: Steps) -> int:
    """While a run works in git: which files it has changed, but not the changes. Returns the size of what is new."""
    git = _git_of(Path(steps.state.created.cwd), steps.services)
    parcel = await _pack(steps.state, steps.services, git, "ids") if git else None
    return await _note(steps, _as_seen(parcel))


async def note_so_far(steps: Steps) -> int:
    """The same, and which steps were at work on each file, in git or not."""
    state, services = steps.state, steps.services
    through, writers = state.version, await in_thread(untracked.writers, state)
    if steps.stopping or max((node.settled for node in writers), default=0) <= untracked.seen_through(state):
        return 0
    with contextlib.suppress(Exception):  # The steps stay unseen.
        git = _git_of(Path(state.created.cwd), services)
        parcel = await _pack(state, services, git, "ids") if git else None
        notes = (_as_seen(parcel) if git else {}) | {"untracked": await _made(state, services, git, parcel)}
        if len(await in_thread(untracked.writers, state)) == len(writers):  # A newer one may have changed files' times.
            notes["seen through"] = through
        return await _note(steps, notes)
    return 0


def is_recorded(state: RunState) -> bool:
    """Not so if the run has worked since it last stopped, and then crashed."""
    return bool(state.notes.get("parcel through") == _progress(state))


def _parcel(noted: Json) -> parcels.Parcel | None:
    return from_json(noted, parcels.Parcel) if noted else None


def latest_parcel(state: RunState) -> parcels.Parcel | None:
    """Unless the run `is_recorded`, it tells only what is missing, and only as of the last look."""
    return _parcel(_latest_note(state))


def _listed(paths: list[str]) -> str:
    return ", ".join(paths[:10]) + f" and {len(paths) - 10} more" * (len(paths) > 10)


def _never_seen(state: RunState) -> list[str]:
    """A tool that is called too quickly for each call to be looked at is judged by its earlier calls."""
    unseen = {node.index for node in untracked.unseen_tools(state) if f"seen {node.index}" not in state.notes}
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
    parcel = latest_parcel(state) or parcels.Parcel("")
    if later and (last := later[-1].after):
        changed = parcels.combined(parcel.changed, *(files.changed or {} for files in later))
        parcel = attrs.evolve(parcel, tree=last.tree, changed=changed)
    if mark := state.notes.get("parcel checkout"):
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
    parcel, git = _parcel(state.notes.get("parcel")), _git_of(folder, services)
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
