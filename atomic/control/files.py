"""A run's changes to files: what a stage did, what a stopped run leaves behind, and how things stood before a step."""

from pathlib import Path

import attrs

from atomic.actors.snapshots import Moment, all_files, moment_of
from atomic.actors.writer import RunLog
from atomic.agent.services import Services
from atomic.journal.events import RunNoted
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


async def keep_changes(log: RunLog, services: Services) -> None:
    """As a run stops: how it left the files that its stages changed, and if it can go on, its changes themselves."""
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
        if not state.final and log.store.location != ":memory:":
            repository.exclude(file.resolve() for file in services.hidden)
            parcel = await parcels.pack(git, state.notes.get("since", state.created.at))
            note("parcel", parcel and to_json(parcel, compact=True))
            note("parcel through", parcel and _progress(state))
    except (AtomicError, OSError) as error:
        note("warning parcel", f"The run's changes to files are not kept in the journal: {error}")


def _parcel(state: RunState) -> parcels.Parcel | None:
    """There is none of a run that has worked since it last stopped, and then crashed."""
    current = state.notes.get("parcel through") == _progress(state)
    return from_json(state.notes["parcel"], parcels.Parcel) if current else None


async def lacks_tools_changes(state: RunState, folder: Path, services: Services) -> bool:
    """Whether a file that the run changed, and none of its stages did, is without that change in this folder."""
    if not (parcel := _parcel(state)):
        return False
    lost = set(parcel.changed)
    if repository := Repository.around(folder):
        lost = set(await parcels.lost_files(Git(services.processes, repository.root), parcel))
    return bool(lost - {path for _, files in all_files(state) for path in files.changed or ()})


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
