"""Runs git's own commands for a delivery step, outside the sandbox and without hooks.

A program that the user's config names may be a file of the project. For one of Atomic's worktrees, whose files an agent
may have edited, it therefore starts in the user's own checkout.
"""

import os
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import attrs
import trio

from atomic.system.processes import Processes, system_program
from atomic.workspace.filters import users_checkout
from atomic.workspace.plain_git import PlainGit
from atomic.workspace.repository import REPOSITORY_VARIABLES, Repository, config_variables
from atomic.workspace.worktree_environment import worktree_around
from atomic.workspace.worktrees import Git, GitFailed

_SETTINGS = (
    *("-c", "core.fsmonitor=false"),
    *("-c", f"core.hooksPath={os.devnull}"),
    *("-c", "maintenance.auto=false"),
    *("-c", "log.showSignature=false"),
    *("-c", "submodule.recurse=false"),
)
NOT_INTO_SUBMODULES = "--ignore-submodules=dirty"
"""Without this option, `status` and `diff` run git in each submodule, with filters that an agent may have set there."""
_VARIABLES = {
    "LC_ALL": "C",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",  # A push sends the real objects, so those are the ones to judge.
}
_LONGEST_SECONDS = 600
_NO_FILE = "000000"
_SUBMODULE = "160000"
FALLBACK_IDENTITY = {"GIT_AUTHOR_NAME": "Atomic", "GIT_COMMITTER_NAME": "Atomic", "EMAIL": "atomic@localhost"}
"""Who commits where git does not know the user."""


class Entry(NamedTuple):
    """A file as a tree or an index has it."""

    mode: str
    id: str


class EntryEdit(NamedTuple):
    """A file in two trees. `None` means that one lacks it."""

    before: Entry | None
    after: Entry | None


@attrs.frozen
class Checkout:
    """Git at the top of one checkout, on its own index or on the file `index`.

    A command that has begun runs to its end, even if the step is cancelled or Atomic is killed. So it leaves neither a
    lock nor half of its work. File names and contents are exact, whatever their encoding.
    """

    repository: Repository
    _filters: Mapping[str, str]
    """The settings that replace the config's clean and smudge filters."""
    _users_folder: Path
    """Where the other programs of the config start."""
    index: Path | None = None

    @classmethod
    async def around(cls, processes: Processes, folder: Path) -> "Checkout":
        """Return the checkout that holds this folder, or raise `GitFailed`."""
        repository = await Git(processes, folder).repository()
        worktree = worktree_around(repository.root)
        if worktree is None:
            return cls(repository, {}, repository.root)
        return cls(repository, await Git(processes, repository.root).filters_for(worktree), users_checkout(worktree))

    @property
    def root(self) -> Path:
        """The top of the checkout."""
        return self.repository.root

    async def __call__(self, *words: str, input: str = "", accept: int = 0, env: Mapping[str, str] = {}) -> str:
        """Run git, and return its output without the last newline.

        Raises `GitFailed` unless its exit status is 0 or `accept`.
        """
        return await self._run(self.root, words, input, accept, env)

    async def away_from_files(self, *words: str, input: str, env: Mapping[str, str] = {}) -> str:
        """Run a command that needs no working file, and may start a program of the config, such as one that signs."""
        return await self._run(self._users_folder, words, input, 0, {**env, "GIT_DIR": str(self.repository.own)})

    async def _run(self, cwd: Path, words: Sequence[str], input: str, accept: int, env: Mapping[str, str]) -> str:
        variables = {name: value for name, value in os.environ.items() if name not in REPOSITORY_VARIABLES}
        variables |= {**_VARIABLES, **env}
        variables |= config_variables(self._filters, variables)
        if self.index:
            variables["GIT_INDEX_FILE"] = str(self.index)

        def run() -> subprocess.CompletedProcess[bytes]:
            return subprocess.run(
                [system_program("git"), *_SETTINGS, *words],
                cwd=cwd,
                env=variables,
                input=os.fsencode(input),
                capture_output=True,
                timeout=_LONGEST_SECONDS,
                start_new_session=True,
            )

        try:
            done = await trio.to_thread.run_sync(run)
        except subprocess.TimeoutExpired:
            raise GitFailed(f"git {words[0]} did not finish in {self.root}.") from None
        if done.returncode not in (0, accept):
            raise GitFailed(f"git {words[0]} failed in {self.root}: {done.stderr.decode(errors='replace').strip()}")
        return os.fsdecode(done.stdout).removesuffix("\n")

    async def rows(self, command: str, *words: str, input: str = "") -> list[str]:
        """Run a command with `-z`, and return the items that it lists."""
        return (await self(command, "-z", *words, input=input)).split("\0")[:-1]

    # Commits.

    async def commit_id(self, name: str) -> str:
        """Return the id of the commit that a name refers to, or "" if there is none."""
        return await self("rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}", accept=1)

    async def tree_of(self, commit: str | None) -> str:
        """Return a commit's tree. Before the first commit, that is the empty tree."""
        return await self("rev-parse", f"{commit}^{{tree}}") if commit else await self("mktree")

    async def branch(self) -> str:
        """Return the branch that is checked out, or "" if there is none."""
        return await self("branch", "--show-current")

    async def contains(self, commit: str, earlier: str) -> bool:
        """Return whether `commit` is `earlier`, or comes after it."""
        return not await self("rev-list", "-1", earlier, "--not", commit, "--")

    async def identity(self) -> Mapping[str, str]:
        """Return the variables that a command needs in order to commit."""
        return {} if await self("var", "GIT_COMMITTER_IDENT", accept=128) else FALLBACK_IDENTITY

    async def new_commit(self, tree: str, parents: Iterable[str], message: str, *, final: bool = True) -> str:
        """Store a commit, and return its id. No branch moves. A `final` one is signed if the user's commits are."""
        options = [word for parent in parents if parent for word in ("-p", parent)]
        if final and await self("config", "--type=bool", "commit.gpgSign", accept=1) == "true":
            options.append("--gpg-sign")
        return await self.away_from_files("commit-tree", *options, tree, input=message, env=await self.identity())

    # Files.

    async def uncommitted(self) -> set[str]:
        """Return the paths that have staged or unstaged changes, and the new files that git does not ignore."""
        rows = await self.rows("status", "--porcelain", "--untracked-files=all", "--no-renames", NOT_INTO_SUBMODULES)
        return {row[3:] for row in rows}

    async def entries(self, tree: str) -> dict[str, Entry]:
        """Return all the files of a tree, by their paths."""
        rows = (row.partition("\t") for row in await self.rows("ls-tree", "-r", tree))
        return {path: Entry(facts.split()[0], facts.split()[2]) for facts, _, path in rows}

    async def edits(self, before: str, after: str) -> dict[str, EntryEdit]:
        """Return the files that differ between two trees or commits."""
        return _parse_edits(await self.rows("diff-tree", "-r", "--no-renames", before, after))

    async def staged_edits(self, tree: str) -> dict[str, EntryEdit]:
        """Return the files that differ between a tree and the index."""
        return _parse_edits(await self.rows("diff-index", "--cached", "--no-renames", tree))

    async def blobs(self, ids: Iterable[str]) -> dict[str, bytes]:
        """Return the bytes of those of these objects that the repository has."""
        return await trio.to_thread.run_sync(PlainGit.of(self.repository).blobs, list(ids))

    async def contents(self, entries: Iterable[Entry | None]) -> dict[str, bytes]:
        """Return the bytes of these files by their ids. A submodule has none."""
        return await self.blobs({entry.id for entry in entries if entry and entry.mode != _SUBMODULE})

    async def store(self, data: bytes, as_path: str | None = None) -> str:
        """Store a content, and return its id. With `as_path` it is first converted as `git add` would do there."""
        with tempfile.NamedTemporaryFile(prefix="atomic-content-") as file:
            await trio.Path(file.name).write_bytes(data)
            return await self("hash-object", "-w", f"--path={as_path}" if as_path else "--no-filters", file.name)

    async def stage_files(self, paths: Iterable[str]) -> None:
        """Give the index these working files as they are, or take them out of it if they are gone."""
        if listed := "".join(f"{path}\0" for path in sorted(paths)):
            await self("update-index", "--add", "--remove", "--replace", "-z", "--stdin", input=listed)

    async def stage_entries(self, entries: Mapping[str, Entry | None]) -> None:
        """Give the index these entries, whatever the working files hold. `None` takes a path out of it."""
        if not entries:
            return
        nothing = Entry("0", "0" * len(await self.tree_of(None)))
        rows = (f"{' '.join(entry or nothing)}\t{path}\0" for path, entry in entries.items())
        await self("update-index", "-z", "--index-info", input="".join(rows))


def _parse_edits(rows: list[str]) -> dict[str, EntryEdit]:
    """Read git's raw form of a diff, in which a row of modes and ids comes before each path."""
    edits = {}
    for facts, path in zip(rows[::2], rows[1::2], strict=True):
        old_mode, new_mode, old_id, new_id, _ = facts.removeprefix(":").split()
        edits[path] = EntryEdit(_entry(old_mode, old_id), _entry(new_mode, new_id))
    return edits


def _entry(mode: str, object_id: str) -> Entry | None:
    return None if mode == _NO_FILE else Entry(mode, object_id)
