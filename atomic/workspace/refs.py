"""The names that a run gave its commits: the branch that it switched to, and its tags."""

from collections.abc import Callable, Sequence
from pathlib import Path

import trio

from atomic.journal.file_events import Refs, Tag
from atomic.workspace.repository import Repository, text_of
from atomic.workspace.worktrees import Git


async def made(git: Git, is_own: Callable[[Path], bool], commits: Sequence[str]) -> Refs | None:
    """Return the branch and tags that a run made, or None if it made none.

    They are those that point at the run's `commits`, and those at HEAD whose files the run wrote, which `is_own` tells.
    """
    repository = Repository.around(git.folder)
    if not repository:
        return None
    head = repository.own / "HEAD"
    folder = repository.common / "refs/tags"
    branch = ""
    if commits or is_own(head):
        branch = text_of(head).strip().partition("ref: refs/heads/")[2]
    new = await trio.to_thread.run_sync(lambda: {file for file in folder.rglob("*") if is_own(file)})
    tags = {}
    if new or commits:
        targets = (f"--points-at={commit}" for commit in ("HEAD", *commits))
        listing = await git("tag", "--format=%(refname:lstrip=2) %(objectname) %(*objectname)", *targets)
        for name, own, tagged in (line.split(" ") for line in listing.splitlines()):
            if folder / name in new or (tagged or own) in commits:
                tags[name] = Tag(tagged, await git("cat-file", "tag", own) + "\n") if tagged else Tag(own)
    return Refs(branch or None, tags) if branch or tags else None


async def restore_branch(git: Git, refs: Refs, *, gets_commits: bool) -> None:
    """Switch to the run's branch if it has to be created, or is about to get commits.

    Call this before the commits are restored, or they would land on the branch that the clone is on.
    """
    if refs.branch and not await git.commit(f"refs/heads/{refs.branch}"):
        await git("switch", "--quiet", "--no-track", f"--create={refs.branch}")
    elif refs.branch and gets_commits:
        await git("switch", "--quiet", "--end-of-options", refs.branch)


async def restore_tags(git: Git, refs: Refs) -> None:
    """Create each of the run's tags that is missing here and whose commit is present."""
    for name, tag in refs.tags.items():
        if not await git.commit(f"refs/tags/{name}") and await git.commit(tag.commit):
            target = await git("mktag", input=tag.annotation) if tag.annotation else tag.commit
            await git("update-ref", f"refs/tags/{name}", target, "")
