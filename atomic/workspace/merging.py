"""Puts a net change into a folder, by a three-way merge that succeeds whole or changes nothing."""

from collections.abc import Mapping
from pathlib import Path

import attrs
import trio

from atomic.journal.changes import FileVersion
from atomic.system.processes import Processes
from atomic.values.errors import FilesConflict
from atomic.workspace import working_files
from atomic.workspace.net_changes import NetChange
from atomic.workspace.patches import quoted
from atomic.workspace.three_way import Conflict, Contents, ReadContents, merge
from atomic.workspace.working_files import ChangedMeanwhile, Replacement

_MOST_LISTED = 20
NOT_STORED = "is too large for the journal, which has only its hash"


def list_reasons(reasons: Mapping[str, str]) -> str:
    """Return an indented line for each of the first few paths, with its reason."""
    lines = [f"  {quoted(path)} {reason}" for path, reason in sorted(reasons.items())[:_MOST_LISTED]]
    if len(reasons) > _MOST_LISTED:
        lines.append(f"  and {len(reasons) - _MOST_LISTED:,} more")
    return "\n".join(lines)


@attrs.frozen
class Plan:
    """What a merge would do to a folder. Nothing has been changed yet."""

    folder: Path
    alters: Mapping[str, Replacement]
    """The files that merge cleanly and would be altered. These are the ones whose change is absent."""
    conflicts: Mapping[str, str]
    """The files that do not merge, each with a reason that reads as a sentence after its path."""
    read: ReadContents


async def plan(processes: Processes, folder: Path, change: NetChange) -> Plan:
    """Work out how a change merges into the files in `folder`, which is the top of a repository."""
    contents = Contents(change.read)
    present, conflicts = await trio.to_thread.run_sync(_read_folder, folder, change, contents)
    alters: dict[str, Replacement] = {}
    for path, version in present.items():
        try:
            merged = await merge(processes, contents, change.files[path], version)
        except Conflict as conflict:
            conflicts[path] = str(conflict)
        else:
            if merged != version:
                alters[path] = Replacement(version, merged)
    conflicts |= await trio.to_thread.run_sync(_obstructed, folder, alters)
    conflicts |= _renamed_only_in_case(folder, change, present)
    alters = {path: each for path, each in alters.items() if path not in conflicts}
    return Plan(folder, alters, conflicts, contents.read)


async def absent(processes: Processes, folder: Path, change: NetChange) -> list[str]:
    """Return the files whose change is absent from a folder: applying it again merges cleanly, and alters them.

    So an edit on top of the change is no loss. Shared files are judged like any other.
    """
    return sorted((await plan(processes, folder, change)).alters)


async def carry_out(plan: Plan) -> None:
    """Change the folder as planned. A cancellation does not stop it halfway.

    Raises `FilesConflict`, and changes nothing, if a file conflicts, needs a content that is not stored, was changed
    since the plan was made, or cannot be written.
    """
    wanted = {path: each.wanted.content for path, each in plan.alters.items() if each.wanted}
    contents = await plan.read(set(wanted.values()))
    reasons = {path: NOT_STORED for path, content in wanted.items() if content not in contents}
    reasons.update(plan.conflicts)
    if not reasons:
        try:
            await trio.to_thread.run_sync(working_files.replace_files, plan.folder, plan.alters, contents)
        except ChangedMeanwhile as changed:
            reasons = {str(changed): "was edited just now"}
        except (OSError, ValueError) as error:
            raise FilesConflict(f"No file in {plan.folder} was changed, because of this error: {error}", {}) from None
    if reasons:
        raise FilesConflict(f"No file in {plan.folder} was changed, because:\n{list_reasons(reasons)}", reasons)


def _read_folder(
    folder: Path, change: NetChange, contents: Contents
) -> tuple[dict[str, FileVersion | None], dict[str, str]]:
    """Return the present version of each changed file, and the reason for each that cannot be read.

    The contents that a merge of lines will need are added to `contents`.
    """

    def keep(path: str, version: FileVersion, data: bytes) -> None:
        edit = change.files[path]
        if version not in (edit.before, edit.after):
            contents.add(data)

    present: dict[str, FileVersion | None] = {}
    unreadable: dict[str, str] = {}
    for path in change.files:
        if not working_files.is_safe(path):
            unreadable[path] = "is outside the folder, or in git's own data"
            continue
        try:
            present[path] = working_files.version_at(folder, path, keep)
        except OSError as error:
            unreadable[path] = f"cannot be read: {error.strerror}"
    return present, unreadable


def _obstructed(folder: Path, alters: Mapping[str, Replacement]) -> dict[str, str]:
    """Return the reason for each new file that something else is in the way of."""
    removed = {path for path, each in alters.items() if each.wanted is None}
    reasons: dict[str, str] = {}
    for path, each in alters.items():
        if each.present is None and (obstacle := working_files.obstacle(folder, path, removed)):
            reasons[path] = f"cannot be made, because {quoted(obstacle)} is in the way"
    return reasons


def _renamed_only_in_case(folder: Path, change: NetChange, present: Mapping[str, FileVersion | None]) -> dict[str, str]:
    """Return the reason for each file that a file system which ignores case would delete in place of renaming it."""
    existing = [path for path, version in present.items() if version]
    deleted = {path.casefold(): path for path in existing if change.files[path].after is None}
    reasons: dict[str, str] = {}
    for path in existing:
        old = deleted.get(path.casefold(), path)
        if old != path and (folder / old).lstat().st_ino == (folder / path).lstat().st_ino:
            reasons[old] = f"would be renamed to {path}, which this file system cannot tell from it"
    return reasons
