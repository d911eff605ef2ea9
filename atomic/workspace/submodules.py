"""Gives a new worktree the submodules of its checkout, and tells whether they hold commits of their own."""

from pathlib import Path

import attrs

from atomic.workspace.repository import git_folder, text_of
from atomic.workspace.worktrees import Git

_INHERITED_COMMITS = "atomic-inherited-commits"
"""The file in a submodule's git folder that lists the commits which its refs had when it was cloned."""


async def submodules_of(git: Git) -> dict[str, str]:
    """Return the commit that the index records for each submodule, by its path."""
    found = {}
    for row in (await git("ls-files", "-z", "--stage")).split("\0"):
        if row.startswith("160000 "):
            entry, _, path = row.partition("\t")
            found[path] = entry.split()[1]
    return found


async def _available(source: Path, git: Git) -> dict[str, str]:
    """Return those of a worktree's submodules that the checkout at `source` has initialised."""
    if not (git.folder / ".gitmodules").exists():
        return {}
    listed = await submodules_of(git)
    return {path: commit for path, commit in listed.items() if (source / path / ".git").exists()}


async def clone_submodules(source: Path, git: Git) -> None:
    """Fill a new worktree's submodules, and theirs, from the copies in the checkout at `source`.

    One stays empty if the checkout's copy lacks its commit. `git submodule update` is not used, because it would go to
    the network and change the config that all worktrees share.
    """
    for path, commit in (await _available(source, git)).items():
        original = attrs.evolve(git, folder=source / path)
        if (await original.attempt("cat-file", "-e", commit, GIT_ALLOW_PROTOCOL="file")).exit_code:
            continue
        clone = attrs.evolve(git, folder=git.folder / path)
        data = git_folder(git.folder) / "modules" / path
        data.parent.mkdir(parents=True, exist_ok=True)
        options = ("--quiet", "--no-checkout", "--template=", "--origin=origin", f"--separate-git-dir={data}")
        await git("clone", *options, "--", original.folder, clone.folder, GIT_ALLOW_PROTOCOL="file")
        if not await clone.commit(commit):  # A clone of a shallow copy has only what its refs lead to.
            await clone("fetch", "--quiet", "--update-shallow", "origin", commit, GIT_ALLOW_PROTOCOL="file")
        await clone("config", "core.worktree", clone.folder)
        await clone("checkout", "--quiet", "--detach", commit)
        (data / _INHERITED_COMMITS).write_text(await clone("rev-list", "--no-walk", "--all", "--reflog"))
        if url := await original("config", "--get", "remote.origin.url", accept=1):
            await clone("config", "--", "remote.origin.url", url)
        await clone_submodules(original.folder, clone)


async def empty_submodules(source: Path, git: Git) -> list[Path]:
    """Return the submodules of the checkout at `source` that are empty in the worktree."""
    empty = []
    for path in await _available(source, git):
        if (git.folder / path / ".git").exists():
            empty += await empty_submodules(source / path, attrs.evolve(git, folder=git.folder / path))
        else:
            empty.append(source / path)
    return empty


async def has_own_commits(submodule: Git) -> bool:
    """Return whether a submodule has a commit or a stash that it neither inherited nor shares with a remote."""
    inherited = text_of(git_folder(submodule.folder) / _INHERITED_COMMITS).split()
    excluded = "".join(f"^{commit}\n" for commit in inherited)
    return bool(await submodule("rev-list", "-1", "--stdin", "--all", "--reflog", "--not", "--remotes", input=excluded))


def repositories_in(folder: Path) -> set[Path]:
    """Return the git folders under a `modules` folder, without those of their own submodules."""
    if (folder / "HEAD").is_file():
        return {folder}
    if not folder.is_dir():
        return set()
    return {found for child in folder.iterdir() for found in repositories_in(child)}
