"""A run's changes to files: what a stage did, what a stopped run leaves behind, and how things stood before a step."""

import time
from pathlib import Path
from typing import Literal

import attrs

from atomic.actors.snapshots import Moment, all_files, moment_of
from atomic.actors.writer import RunLog
from atomic.agent.services import Services
from atomic.journal.events import RunNoted
from atomic.journal.fingerprints import may_write
from atomic.journal.state import Node, RunState
from atomic.system import parcels, snapshots
from atomic.system.repository import Repository
from atomic.system.worktrees import Git, GitFailed, diff_between
from atomic.values.errors import AtomicError, InvalidInput, WorkflowRunNotResumableError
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
    own = [(node.start.at, node.ended_at or time.time()) for node in state.nodes if _may_write(state, node)]
    spans: list[tuple[float, float]] = []
    for began, ended in sorted([*inherited.spans, *own]):
        if spans and began <= spans[-1][1] + parcels.CLOCK_TICK:
            spans[-1] = spans[-1][0], max(spans[-1][1], ended)
        else:
            spans.append((began, ended))
    return parcels.Work(tuple(spans), tuple(sorted(paths)))


def _may_write(state: RunState, node: Node) -> bool:
    if node.start.kind == "tool":
        return may_write(node.start.recipe)
    result = node.start.kind in _WORKERS and node.outcome and node.outcome.value
    return f"files {node.index}" in state.notes or (isinstance(result, dict) and "output" in result)


async def keep_changes(log: RunLog, services: Services) -> None:
    """As a run stops: how it left the files that it changed, and if it can go on, its changes themselves."""
    state = log.state

    def note(name: str, value: Json) -> None:
        if dump(state.notes.get(name)) != dump(value):
            log.append(RunNoted(state.updated_at, name, value))

    repository = Repository.around(Path(state.created.cwd))
    if not repository or not services.settings.get("workflows.snapshots", bool, True):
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
    except (AtomicError, OSError) as error:
        if not state.final:
            note("warning parcel", f"The run's changes to files are not kept in the journal: {error}")


def _is_recorded(state: RunState) -> bool:
    """Not so if the run has worked since it last stopped, and then crashed."""
    return bool(state.notes.get("parcel through") == _progress(state))


def _parcel(state: RunState) -> parcels.Parcel | None:
    noted = state.notes.get("parcel")
    return from_json(noted, parcels.Parcel) if noted and _is_recorded(state) else None


async def tools_changes(state: RunState, folder: Path, services: Services) -> Literal["present", "gone", "unsure"]:
    """Whether this folder has the changes that the run made, and none of its stages did."""
    repository, original = Repository.around(folder), Repository.around(Path(state.created.cwd))
    git = Git(services.processes, repository.root) if repository else None
    if parcel := _parcel(state):
        stages = [files for _, files in all_files(state)]
        lost = set(await parcels.lost_files(git, parcel) if git else parcel.changed)
        lost -= {path for files in stages for path in files.changed or ()}
        heads = {
            each.after.head for each in stages if each.before and each.after and each.before.head != each.after.head
        }
        if lost or (git and parcel.head not in heads and await parcels.lacks_commits(git, parcel)):
            return "gone"
    if _is_recorded(state) or not (repository or original):
        return "present"
    intact = git and repository == original and not await parcels.may_have_lost_work(git, state.updated_at)
    return "present" if intact else "unsure"


async def require_changes(state: RunState, folder: Path, services: Services, restore: bool) -> None:
    """Refuses to go on without the changes that the run had made when it stopped, or brings them back."""
    if not (parcel := _parcel(state)):
        return
    run = state.run_id[:8]
    if repository := Repository.around(folder):
        git = Git(services.processes, repository.root)
        if restore:
            return await parcels.unpack(git, parcel)
        lost = await parcels.missing(git, parcel)
    else:
        lost = ["its git repository"]
    if lost:
        listed = ", ".join(lost[:10]) + f" and {len(lost) - 10} more" * (len(lost) > 10)
        moved = "" if str(folder) == state.created.cwd else " --cwd ."
        raise WorkflowRunNotResumableError(
            f"Run {run} had made changes that are gone from {folder}: {listed}.\n"
            f"Go on without them with --keep-files, or restore them: atomic resume {run} --restore-files{moved}",
            state.run_id,
        )


@attrs.frozen
class Rewound:
    moment: Moment
    position: int
    """In the journal. What a tool did to files after it may be missing."""
    exact: bool = True
    """Whether it is sure to hold nothing from the step onwards."""


async def files_before(state: RunState, step: Node, root: Path, services: Services) -> Rewound:
    """Only stages have snapshots, so where tools lie between the step and the nearest, there is a choice."""
    moments = [
        (position, moment)
        for node, files in all_files(state)
        for position, moment in ((node.opened, files.before), (node.settled, files.after))
        if files.root == str(root) and moment and position
    ]
    earlier = max((each for each in moments if each[0] < step.opened), default=None, key=lambda each: each[0])
    later = min((each for each in moments if each[0] >= step.opened), default=None, key=lambda each: each[0])
    until = later[0] if later else state.version
    tools = [node for node in state.nodes if node.start.kind == "tool"]
    untouched = not any(step.opened <= node.opened <= until for node in tools)
    ends_a_stage = any(node.settled == until for node, _ in all_files(state))
    if later and untouched and not ends_a_stage:
        return Rewound(later[1], step.opened)
    if earlier:
        return Rewound(earlier[1], earlier[0])
    return Rewound(later[1] if later else await moment_of(services, root), step.opened, untouched)
