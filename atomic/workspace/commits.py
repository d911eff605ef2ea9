"""What a repository has checked out and has tagged, and the commits that a change needs to be repeated elsewhere."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

import msgspec

from atomic.journal.changes import Change, Head, HeadMove, NewTag
from atomic.journal.contents import content_id
from atomic.values import limits
from atomic.workspace.plain_git import PlainGit
from atomic.workspace.repository import Repository, text_of

_BRANCH = "refs/heads/"
_MOST_BYTES_TO_PACK = 8 * limits.STORED_FILE_BYTES
"""A pack is made in memory, and one of objects that take more than this on disk would hardly fit in the journal."""


class RefReader:
    """Reads a repository's head and tags. It asks git only when the files that hold them have changed."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._git = PlainGit.of(repository)
        self._stamp: object = None
        self._head = Head(None, None)
        self._tags: Mapping[str, str] = {}

    def read(self) -> tuple[Head, Mapping[str, str]]:
        """Return the head, and the id of the object that each tag names."""
        stamp = self._take_stamp()
        if stamp != self._stamp:
            ref = os.fsdecode(self._git("symbolic-ref", "--quiet", "HEAD", accept=1)).removesuffix("\n")
            listed = os.fsdecode(self._git("show-ref", "--head", "--tags", accept=1))
            ids = {name: id for id, _, name in (line.partition(" ") for line in listed.split("\n")[:-1])}
            self._head = Head(ref.removeprefix(_BRANCH) or None, ids.pop("HEAD", None))
            self._tags = {name.removeprefix("refs/tags/"): id for name, id in ids.items()}
            self._stamp = stamp
        return self._head, self._tags

    def _take_stamp(self) -> object:
        own, common = self._repository.own, self._repository.common
        head = text_of(own / "HEAD")
        stamp: list[object] = [head, text_of(own / "reftable/tables.list"), text_of(common / "reftable/tables.list")]
        if head.startswith(f"ref: {_BRANCH}"):
            stamp.append(text_of(common / head.removeprefix("ref: ").strip()))
        with contextlib.suppress(FileNotFoundError):
            status = (common / "packed-refs").stat()
            stamp.append((status.st_ctime_ns, status.st_ino, status.st_size))
        stamp += [(folder, names) for folder, _, names in os.walk(common / "refs/tags")]
        return stamp


def with_commits(
    change: Change, new_tags: Mapping[str, str], head: Head | None, git_folders: Mapping[str, str]
) -> tuple[Change, dict[str, bytes]]:
    """Return a change with its packs of commits and its tags, and the bytes of those packs by their ids. It blocks.

    `head` and `git_folders` are those of the checkpoint after it. A pack is thin: it may refer to the objects of the
    commits that it builds on.
    """
    packs = {}
    heads = dict(change.heads)
    for path, move in change.heads.items():
        if pack := _pack_of(PlainGit(Path(git_folders[path])), move):
            packs[content_id(pack)] = pack
            heads[path] = HeadMove(move.before, move.after, content_id(pack))
    tags = {}
    if new_tags and head and head.commit:
        git = PlainGit(Path(git_folders[""]))
        tags = _own_tags(git, new_tags, change.heads.get("", HeadMove(head, head)))
    return msgspec.structs.replace(change, heads=heads, tags=tags), packs


def _new_commits(git: PlainGit, move: HeadMove, *options: str) -> list[str]:
    """Return the commits that a move reached. With `--boundary`, those that they build on follow, after a `-`."""
    earlier = [move.before.commit] if move.before.commit else []
    assert move.after.commit
    return git("rev-list", "--ignore-missing", move.after.commit, "--not", *earlier, *options, "--").decode().split()


def _pack_of(git: PlainGit, move: HeadMove) -> bytes | None:
    if move.after.commit in (None, move.before.commit):
        return None
    commits = _new_commits(git, move, "--remotes", "--boundary")
    if not commits:
        return None
    revisions = [move.after.commit, *(f"^{commit[1:]}" for commit in commits if commit.startswith("-"))]
    listed = "".join(f"{revision}\n" for revision in revisions).encode()
    if int(git("rev-list", "--objects", "--disk-usage", "--stdin", input=listed)) > _MOST_BYTES_TO_PACK:
        return None
    return git("pack-objects", "--revs", "--thin", "--stdout", "--quiet", "--delta-base-offset", input=listed)


def _own_tags(git: PlainGit, new_tags: Mapping[str, str], move: HeadMove) -> dict[str, NewTag]:
    """Return the new tags of the folder's own commits. Worktrees share their tags, so others may be anybody's."""
    own = {move.after.commit, move.before.commit, *_new_commits(git, move)}
    peeled = "".join(f"{id}^{{commit}}\n" for id in new_tags.values()).encode()
    commits = git("cat-file", "--batch-check=%(objectname)", input=peeled).decode().splitlines()
    tags = {}
    for (name, id), commit in zip(new_tags.items(), commits, strict=True):
        if commit in own:
            annotation = None if id == commit else git("cat-file", "tag", id).decode(errors="replace")
            tags[name] = NewTag(commit, annotation)
    return tags
