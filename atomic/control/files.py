"""A run's changes to files: what a stage did, and what a stopped run leaves behind."""

import contextlib
import time
from pathlib import Path

from atomic.actors.snapshots import all_files, moment_of
from atomic.actors.writer import RunLog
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


def work_of(state: RunState) -> parcels.Work:
    """With that of the run that it was forked from, if they share a folder."""
    inherited = from_json(state.notes.get("inherited work", {}), parcels.Work)
    paths = {*inherited.paths, *((state.notes.get("parcel") or {}).get("changed") or ())}
    paths.update(path for _, files in all_files(state) for path in files.changed or ())
    steps = [*untracked.writers(state), *filter(_has_output, state.nodes)]
    own = [(node.start.at, node.ended_at or time.time()) for node in steps]
    spans: list[tuple[float, float]] = []
    for began, ended in sorted([*inherited.spans, *own]):
        if spans and began <= spans[-1][1] + parcels.CLOCK_TICK:
            spans[-1] = spans[-1][0], max(spans[-1][1], ended)
        else:
            spans.append((began, ended))
    return parcels.Work(tuple(spans), tuple(sorted(paths)))


def _has_output(node: Node) -> bool:
    return node.start.kind in ("stage", "prompt") and bool(node.outcome and "output" in (node.outcome.value or ()))


async def keep_changes(log: RunLog, services: Services) -> None:
    """As a run stops: how it left the files that it changed, and if it can go on, its changes themselves.

    It never raises, or the run would not be released. A host's `admission` may refuse git with any error.
    """
    state = log.state

    def note(name: str, value: Json) -> None:
        if dump(state.notes.get(name)) != dump(value):
            log.append(RunNoted(state.updated_at, name, value))

    if not services.settings.get("workflows.snapshots", bool, True):
        return
    if state.notes.get("untracked through") != _progress(state):  # Or it would forget what has since been lost.
        with contextlib.suppress(Exception):
            if (made := await untracked.find(state, services)) or untracked.noted(state):
                note("untracked", to_json(made))
                note("untracked through", _progress(state))
    if not (repository := Repository.around(Path(state.created.cwd))):
        return
    git = Git(services.processes, repository.root)
    try:
        own = [files for _, files in all_files(state) if files.root == str(repository.root)]
        if paths := {path for files in own for path in files.changed or ()}:
            now = await snapshots.contents(git, paths)
            note("files left", {path: now.get(path) for path in sorted(paths)})
        whole = not state.final and log.store.location != ":memory:"
        if (whole or any(node.start.kind == "tool" for node in state.nodes)) and (work := work_of(state)).spans:
            repository.exclude(file.resolve() for file in services.hidden)
            parcel = await parcels.pack(git, work, whole=whole)
            note("parcel", parcel and to_json(parcel, compact=True))
            note("parcel through", _progress(state))
    except Exception as error:
        if not state.final:
            note("warning parcel", f"The run's changes to files are not kept in the journal: {error}")


def is_recorded(state: RunState) -> bool:
    """Not so if the run has worked since it last stopped, and then crashed."""
    return bool(state.notes.get("parcel through") == _progress(state))


def parcel_of(state: RunState) -> parcels.Parcel | None:
    noted = state.notes.get("parcel")
    return from_json(noted, parcels.Parcel) if noted and is_recorded(state) else None


def _listed(paths: list[str]) -> str:
    return ", ".join(paths[:10]) + f" and {len(paths) - 10} more" * (len(paths) > 10)


async def _require_unkept(state: RunState, folder: Path, services: Services) -> None:
    """A killed run has kept nothing, but its stages' snapshots tell what another clone lacks.

    Only those since its last tool node that may write count, since that may have pushed or undone their work.
    """
    original = Repository.around(Path(state.created.cwd))
    root = str(original.root) if original else state.created.cwd
    since = max((node.settled for node in untracked.writers(state) if node.start.kind == "tool"), default=0)
    stages = sorted(all_files(state), key=lambda each: each[0].settled)
    own = [files for node, files in stages if node.settled > since and files.root == root and files.changed]
    if is_recorded(state) or not (own and (last := own[-1].after) and (repository := Repository.around(folder))):
        return
    git = Git(services.processes, repository.root)
    if await parcels.is_elsewhere(git, last.tree):
        changed = {path: change for files in own for path, change in (files.changed or {}).items()}
        if lost := await parcels.lost_files(git, parcels.Parcel("", tree=last.tree, changed=changed)):
            raise WorkflowRunNotResumableError(
                f"Run {state.run_id[:8]} made changes in another checkout that {folder} lacks: {_listed(lost)}.\n"
                "The journal does not have them. Resume it there, or go on without them with --keep-files.",
                state.run_id,
            )


async def require_changes(state: RunState, folder: Path, services: Services, restore: bool) -> None:
    """Refuses to go on without the changes that the run had made when it stopped, or brings them back."""
    if not (parcel := parcel_of(state)):
        return await _require_unkept(state, folder, services)
    run = state.run_id[:8]
    if repository := Repository.around(folder):
        git = Git(services.processes, repository.root)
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
