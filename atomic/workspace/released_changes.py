"""Gives what version 0.1.0 recorded of a run's files as today's changes, so that everything else has one way to work.

That version kept a snapshot in the user's repository before and after each prompt. When a run stopped, it also packed
whatever had changed in its checkout while steps were at work, as a parcel. The journal's conversion cannot turn these
into changes, because that takes the repository. Everything here blocks.
"""

import codecs
import contextlib
import functools
import os
from collections.abc import Mapping
from pathlib import Path

import attrs

from atomic.journal.changes import CHECKOUT, Change, FileEdit, FilesChanged, FileVersion, Head, HeadMove
from atomic.journal.released_files import Parcel, PromptFiles, ReleasedFiles
from atomic.journal.replay import digest
from atomic.journal.state import Node, RunState
from atomic.workspace.checkpoints import Checkpoint
from atomic.workspace.folders import folder_name, folder_path
from atomic.workspace.plain_git import PlainGit
from atomic.workspace.released_objects import Blob, ReleasedObjects
from atomic.workspace.repository import Repository, text_of
from atomic.workspace.working_files import is_safe, version_at
from atomic.workspace.worktrees import GitFailed


@attrs.frozen
class ReleasedChanges:
    """A run's changes from before the upgrade."""

    events: list[FilesChanged]
    cut_off: list[FilesChanged]
    """What the prompts that were at work then have changed until now. A run that goes on must record these."""
    contents: Mapping[str, bytes]


def released_changes(state: RunState) -> ReleasedChanges:
    """Return the changes that version 0.1.0 recorded, as far as this host's repositories and the journal have them."""
    with ReleasedObjects.of(_git_folders(state)) as objects:
        return _Converter(state, objects).convert()


def released_checkpoint(state: RunState, step: Node) -> Checkpoint | None:
    """Return the snapshot that has the run's checkout just as it was before a step, if there is one."""
    tools = [node for node in state.nodes if node.start.kind == "tool"]
    for index, files in _records_of(state).of_prompts.items():
        prompt = state.nodes[index]
        if prompt.opened >= step.opened:
            snapshot, start, end = files.before, step.opened, prompt.opened
        else:
            snapshot, start, end = files.after, prompt.settled, step.opened
        writers = [*tools, *(state.nodes[each] for each in _records_of(state).of_prompts if each != index)]
        is_exact = 0 < start <= end and not any(each.opened < end and start < each.settled for each in writers)
        if snapshot and files.store and is_exact and _folder_of(state, prompt, files) == CHECKOUT:
            with ReleasedObjects.of([Path(files.store)]) as objects:
                if found := objects.files_of(snapshot.tree):
                    heads = {"": Head(None, snapshot.head or None)}
                    return Checkpoint(found, frozenset(), heads, git_folders={"": files.store})
    return None


def forget_released_snapshots(state: RunState) -> None:
    """Delete the refs that keep a run's snapshots from `git gc`, wherever git still allows that."""
    for store in {files.store for files in _records_of(state).of_prompts.values()}:
        if store and Path(store).is_dir():
            git = PlainGit(Path(store))
            with contextlib.suppress(GitFailed):
                deletions = git("for-each-ref", "--format=delete %(refname)", f"refs/atomic/{state.run_id}/")
                git("update-ref", "--stdin", input=deletions)


def _records_of(state: RunState) -> ReleasedFiles:
    return state.files.released or ReleasedFiles()


def _git_folders(state: RunState) -> set[Path]:
    folders = {Path(files.store) for files in _records_of(state).of_prompts.values() if files.store}
    if repository := Repository.around(Path(state.created.cwd)):
        folders.add(repository.common)
    return folders


def _folder_of(state: RunState, prompt: Node, files: PromptFiles) -> str:
    """Return the name of the folder in which a prompt worked. Another repository's name is its path."""
    if files.root is None:
        return CHECKOUT
    if files.root in state.files.worktrees:
        return state.files.worktrees[files.root].name
    if Path(state.folders_at(prompt.opened).paths[CHECKOUT]).is_relative_to(files.root):
        return CHECKOUT
    return files.root


def _unquoted(path: str) -> str:
    """Return a path that git has quoted as it really is."""
    return os.fsdecode(codecs.escape_decode(path[1:-1])[0]) if path.startswith('"') else path


class _Converter:
    """Makes the changes of one run, in their order. A parcel adds only what the prompts before it do not explain."""

    def __init__(self, state: RunState, objects: ReleasedObjects) -> None:
        self._state = state
        self._released = _records_of(state)
        self._objects = objects
        self._own_folder = folder_name(state, Path(state.created.cwd)) or CHECKOUT
        self._root = folder_path(state, self._own_folder)
        self._latest: dict[str, FileVersion | None] = {}
        """The files of the run's own folder, as the changes so far have left them."""

    def convert(self) -> ReleasedChanges:
        released = self._released
        nodes = self._state.nodes
        ended = [(nodes[index].settled or nodes[index].version, index) for index in released.of_prompts]
        parcels = [(released.scanned_through.get("kept", 0), released.kept)]
        parcels.append((max(released.scanned_through.values(), default=0), released.seen))
        events = []
        cut_off = []
        for position, index in sorted(ended):
            files = released.of_prompts[index]
            if files.before and not files.after:
                cut_off += self._of_cut_off_prompt(nodes[index], files)
                continue
            while parcels and parcels[0][0] < position:
                events += self._of_parcel(parcels.pop(0)[1])
            events += self._of_prompt(nodes[index], files, files.after.tree if files.after else None)
        for _, parcel in parcels:
            events += self._of_parcel(parcel)
        return ReleasedChanges([*events, *self._of_untracked()], cut_off, self._objects.contents)

    def _head(self, folder: str, commit: str | None) -> Head:
        """Return a folder's head at a commit. If the run's branch was not recorded, the present one stands for it."""
        names = self._released.kept.names if self._released.kept else None
        if folder == self._own_folder and names and names.branch:
            return Head(names.branch, commit or None)
        if tree := self._state.files.worktree_named(folder):
            return Head(tree.branch, commit or None)
        repository = Repository.around(self._root)
        branch = text_of(repository.own / "HEAD").strip().partition("ref: refs/heads/")[2] if repository else ""
        return Head(branch or None, commit or None)

    def _of_prompt(
        self, prompt: Node, files: PromptFiles, tree: str | None, shared: bool = False
    ) -> list[FilesChanged]:
        folder = _folder_of(self._state, prompt, files)
        if not (files.before and tree):  # It worked outside git.
            return [FilesChanged(prompt.start.at, (prompt.index,), folder, None, Change())]
        differences = self._objects.differences(files.before.tree, tree) or {}
        versions = self._objects.versions([blob for pair in differences.values() for blob in pair if blob])
        edits = {
            path: FileEdit(versions.get(old) if old else None, versions.get(new) if new else None)
            for path, (old, new) in differences.items()
            if old != new
        }
        if folder == self._own_folder:
            self._latest |= {path: edit.after for path, edit in edits.items()}
        before = self._head(folder, files.before.head)
        after = self._head(folder, (files.after or files.before).head)
        parcel_has_commits = folder == self._own_folder and bool(self._released.kept and self._released.kept.bundle)
        heads = {} if before == after or parcel_has_commits else {"": HeadMove(before, after)}
        if not (edits or heads):
            return []
        return [FilesChanged(prompt.start.at, (prompt.index,), folder, after, Change(edits, heads), shared)]

    def _of_cut_off_prompt(self, prompt: Node, files: PromptFiles) -> list[FilesChanged]:
        recorded = self._state.files
        has_gone_on = bool(recorded.changes or recorded.checkpoints)
        if files.before and files.root and not has_gone_on and os.path.isdir(files.root):
            with contextlib.suppress(GitFailed):  # This host lacks the snapshot.
                now = self._objects.tree_of_folder(Path(files.root), files.before.tree)
                return self._of_prompt(prompt, files, now, shared=True)
        return []

    def _of_parcel(self, parcel: Parcel | None) -> list[FilesChanged]:
        if not (parcel and parcel.head):
            return []
        head = self._head(self._own_folder, parcel.head)
        heads = {}
        base = None
        if parcel.bundle:
            base, pack = self._objects.add_bundle(parcel.bundle)
            heads[""] = HeadMove(Head(head.branch, base), head, pack)
        if parcel.patch:
            self._objects.add_patch(parcel.head, parcel.patch)

        edits_of_steps: dict[tuple[int, ...], dict[str, FileEdit]] = {}
        for path, edit in self._parcel_edits(parcel, base).items():
            before = self._latest.get(path, edit.before)
            if before != edit.after:
                edits_of_steps.setdefault(self._writers_of(path), {})[path] = FileEdit(before, edit.after)
                self._latest[path] = edit.after
        changes = [(steps, Change(edits)) for steps, edits in edits_of_steps.items()]
        tags = parcel.names.tags if parcel.names else {}
        if heads or tags:
            changes.append((self._writers_of(None), Change(heads=heads, tags=tags)))
        at = self._state.created.at
        return [FilesChanged(at, steps, self._own_folder, head, change, estimated=True) for steps, change in changes]

    def _parcel_edits(self, parcel: Parcel, base: str | None) -> dict[str, FileEdit]:
        """Return a parcel's edits. It names only their contents, so the kinds of the files come from its trees."""
        first = self._objects.files_of(base or parcel.head)
        last = self._objects.files_of(parcel.tree or parcel.head)
        blobs = {}
        for quoted, (old, new) in parcel.edits.items():
            path = _unquoted(quoted)
            was, became = first.get(path) or last.get(path), last.get(path) or first.get(path)
            blobs[path] = (
                Blob(was.kind if was else "file", old) if old else None,
                Blob(became.kind if became else "file", new) if new else None,
            )
        versions = self._objects.versions([blob for pair in blobs.values() for blob in pair if blob])

        def version(path: str, blob: Blob | None) -> FileVersion | None:
            if blob is None or blob in versions:
                return versions.get(blob) if blob else None
            present = version_at(self._root, path) if is_safe(path) else None  # A killed run kept only the ids.
            return present if present and present.content == blob.id else FileVersion(blob.kind, blob.id, 0)

        return {
            path: FileEdit(version(path, old), version(path, new))
            for path, (old, new) in blobs.items()
            if not (self._root / path / ".git").exists()  # Of a submodule, the release kept only the commit's id.
        }

    def _of_untracked(self) -> list[FilesChanged]:
        """Return the files that the run made, and that git does not know, as entries without contents."""
        paths_of_steps: dict[tuple[int, ...], list[str]] = {}
        for name in self._released.made:
            path = os.path.relpath(Path(self._state.created.cwd, name), self._root)
            if path not in self._latest:
                entry = f"{path}/" if (self._root / path).is_dir() else path
                paths_of_steps.setdefault(self._writers_of(path), []).append(entry)
        kept = self._released.kept
        head = self._head(self._own_folder, kept.head if kept else None) if Repository.around(self._root) else None
        return [
            FilesChanged(self._state.created.at, steps, self._own_folder, head, Change(appeared=tuple(paths)))
            for steps, paths in paths_of_steps.items()
        ]

    def _writers_of(self, path: str | None) -> tuple[int, ...]:
        """Return the steps that may have written a file, or with `None` made the commits."""
        made = self._released.made.get(os.path.relpath(self._root / path, self._state.created.cwd)) if path else None
        if made and made.first in self._positions and made.last in self._positions:
            return self._writers[self._positions[made.first] : self._positions[made.last] + 1] or self._writers
        return self._writers

    @functools.cached_property
    def _writers(self) -> tuple[int, ...]:
        """The steps that began under version 0.1.0 and may have written files."""
        released = self._released
        through = max(released.scanned_through.values(), default=self._state.version)
        nodes = self._state.nodes
        tools = (node.index for node in nodes if node.start.kind == "tool" and node.opened <= through)
        return tuple(sorted({*tools, *released.of_prompts}))

    @functools.cached_property
    def _positions(self) -> dict[str, int]:
        """The place of each step in `_writers`, by the id that version 0.1.0 gave it."""
        starts = (self._state.nodes[index].start for index in self._writers)
        return {
            digest((each.branch, each.kind, each.name, each.occurrence)): place for place, each in enumerate(starts)
        }
