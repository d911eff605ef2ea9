"""A checkpoint is the state of a folder at one moment, and a change is the difference between two.

`scanning.py` takes checkpoints, and `checkpoint_store.py` keeps them.
"""

import functools
from collections.abc import Container, Iterator, Mapping

import attrs

from atomic.journal.changes import Change, FileEdit, FileVersion, Head, HeadMove, StagedFile

NO_HEAD = Head(None, None)
"""What a folder has checked out before it is a repository."""


@attrs.frozen(slots=False)
class Checkpoint:
    """The state of a folder. Paths start at its top, and use `/`."""

    files: Mapping[str, FileVersion]
    """Each file that git does not ignore. Outside git, a version's `content` is only the time of its last change."""
    ignored: frozenset[str]
    """The entries whose contents are unknown. A folder's name ends with `/`, and `/` alone is the whole folder."""
    heads: Mapping[str, Head]
    """Under "" the head of the folder's own repository, and under their paths those inside it. Outside git, none."""
    tags: Mapping[str, str] = attrs.Factory(dict)
    """The id of the object that each tag of the folder's own repository names."""
    git_folders: Mapping[str, str] = attrs.Factory(dict)
    """Where each repository in `heads` has its data, which includes the bytes of its unchanged files."""
    staged: Mapping[str, StagedFile | None] = attrs.Factory(dict)
    """In a linked worktree, the files in which its index differs from its commit. `None` is a deletion."""
    unreadable: frozenset[str] = frozenset()
    """The entries of `ignored` that git does not ignore, and that Atomic had no permission to read."""
    root: str = attrs.field(default="", eq=False)
    """Where the folder was."""
    id: str = attrs.field(default="", eq=False)
    """With this, `load_checkpoint` finds it again on this host."""

    @property
    def head(self) -> Head | None:
        """What the folder has checked out, or `None` outside git."""
        return self.heads.get("")

    def version_of(self, path: str) -> FileVersion | None:
        """Return the file at this path, or `None` if there is none or it is ignored."""
        return self.files.get(path)

    def ignores(self, path: str) -> bool:
        """Return whether the path is an ignored entry, or lies in one."""
        return "/" in self.ignored or is_within(path, self.ignored)

    def may_have(self, name: str) -> bool:
        """Return whether this file, or this folder whose name ends with `/`, exists or lies in an ignored folder."""
        return name in self.files or self.ignores(name) or (name.endswith("/") and name in self._folders)

    @functools.cached_property
    def _folders(self) -> set[str]:
        innermost = {name[: name.rfind("/") + 1] for name in (*self.files, *self.ignored)}
        return {folder for name in innermost for folder in _folders_above(name)}


def content_of(version: FileVersion | None) -> str | None:
    """Return the id of a file's content, or `None` if there is no file."""
    return version.content if version else None


def is_within(path: str, entries: Container[str]) -> bool:
    """Return whether a path is one of these entries, or lies in one. A folder's name ends with `/`."""
    return path in entries or any(folder in entries for folder in _folders_above(path))


def _folders_above(path: str) -> Iterator[str]:
    """Yield `a/` and `a/b/` for `a/b/c`."""
    end = path.find("/")
    while end >= 0:
        yield path[: end + 1]
        end = path.find("/", end + 1)


def differing_paths(before: Mapping[str, FileVersion], after: Mapping[str, FileVersion]) -> list[str]:
    """Return the paths that have another version in `after`, or are in only one of the two."""
    if before is after:
        return []
    changed = [path for path, version in after.items() if before.get(path) != version]
    return sorted([*changed, *(before.keys() - after.keys())])


def changed_paths(before: Checkpoint, after: Checkpoint) -> list[str]:
    """Return the files that were made, changed or removed, in git or outside it.

    A file that only one of the checkpoints ignores is not among them. An edit of `.gitignore` neither makes nor removes
    `.env`, so it must not bring that file into the journal, nor have an undo delete it.
    """
    return [
        path
        for path in differing_paths(before.files, after.files)
        if (path in before.files or not before.ignores(path)) and (path in after.files or not after.ignores(path))
    ]


def hidden_by_permissions(before: Checkpoint, after: Checkpoint) -> list[str]:
    """Return the entries that are unreadable in only one of two checkpoints, so that their change is unknown.

    A folder counts only if the other checkpoint has files in it. Git passes over one that a container has made, too.
    """
    return [
        name
        for name in sorted(before.unreadable ^ after.unreadable)
        if not name.endswith("/") or any(path.startswith(name) for path in (*before.files, *after.files))
    ]


def change_between(before: Checkpoint, after: Checkpoint) -> Change:
    """Return what happened between two checkpoints of a folder. `commits.with_commits` adds new commits and tags."""
    newly_listed = after.ignored - before.ignored - {"/"}
    no_longer_listed = before.ignored - after.ignored - {"/"}
    appeared = [name for name in newly_listed if not before.may_have(name)]
    vanished = [name for name in no_longer_listed if not after.may_have(name)]
    files = {}
    ignored: set[str] = set()
    unignored: set[str] = set()
    if before.head and after.head:
        submodules = {f"{path}/" for path in (*before.heads, *after.heads)}  # One is listed while it is not set up.
        ignored.update(newly_listed.difference(appeared, submodules, after.unreadable))
        unignored.update(no_longer_listed.difference(vanished, submodules, before.unreadable))
        files = {
            path: FileEdit(before.version_of(path), after.version_of(path)) for path in changed_paths(before, after)
        }
    elif before.head or after.head:  # A repository came or went, so the versions of a file cannot be compared.
        appeared += [path for path in after.files if not before.may_have(path)]
        vanished += [path for path in before.files if not after.may_have(path)]
    else:
        for path in changed_paths(before, after):
            if path in after.files:
                appeared.append(path)
            else:
                vanished.append(path)
    heads = {
        path: HeadMove(before.heads.get(path, NO_HEAD), head)
        for path, head in after.heads.items()
        if head != before.heads.get(path) and not before.ignores(f"{path}/")
    }
    staged = None
    if after.staged != before.staged or (heads and after.staged):  # Repeating a move of the head resets the index.
        staged = dict(after.staged)
    return Change(
        files,
        heads,
        appeared=tuple(sorted(appeared)),
        vanished=tuple(sorted(vanished)),
        staged=staged,
        ignored=tuple(sorted(ignored)),
        unignored=tuple(sorted(unignored)),
    )
