"""The names that a run gave its commits: the branch that it switched to, and its tags."""

from collections.abc import Callable, Sequence
from pathlib import Path

import trio

from atomic.journal.file_events import Refs, Tag
from atomic.workspace.repository import Repository, text_of
from atomic.workspace.worktrees import Git


async def made(git: Git, is_own: Callable[[Path], bool], commits: Sequence[str]) -> Refs | None:
    """Those of the run's own `commits`, and those of HEAD that it wrote, as `is_own` tells of a file."""
    if not (repository := Repository.around(git.folder)):
        return None
    head, folder = repository.own / "HEAD", repository.common / "refs/tags"
    branch = text_of(head).strip().partition("ref: refs/heads/")[2] if commits or is_own(head) else ""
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
    """Call it before the commits come back, or they would land on the branch that the clone is on."""
    if refs.branch and not await git.commit(f"refs/heads/{refs.branch}"):
        await git("switch", "--quiet", "--no-track", f"--create={refs.branch}")
    elif refs.branch and gets_commits:
        await git("switch", "--quiet", "--end-of-options", refs.branch)


async def restore_tags(git: Git, refs: Refs) -> None:
    for name, tag in refs.tags.items():
        if not await git.commit(f"refs/tags/{name}") and await git.commit(tag.commit):
            target = await git("mktag", input=tag.annotation) if tag.annotation else tag.commit
            await git("update-ref", f"refs/tags/{name}", target, "")
