"""Gives each trial of a case a worktree with the checkout's files, and removes any trial's worktrees afterwards."""

import contextlib
import os
import shutil
from collections.abc import Collection
from pathlib import Path

import attrs
import trio

from atomic.actors.journal_writer import in_thread
from atomic.actors.worktrees import make_worktree
from atomic.agent.services import Services
from atomic.authoring.worktree_setup import advice_on_dependencies, setup_command
from atomic.batch.checked import digest
from atomic.fork.rewinding import put_checkpoint, take_checkpoint
from atomic.journal.changes import CHECKOUT
from atomic.journal.file_events import WorktreeOpened
from atomic.system.folders import run_folder
from atomic.values.errors import InvalidInput
from atomic.values.settings import atomic_home
from atomic.workspace.checkpoint_store import free_checkpoints, writers_folder
from atomic.workspace.checkpoints import Checkpoint
from atomic.workspace.repository import Repository
from atomic.workspace.worktree_removal import forget_deleted_worktree
from atomic.workspace.worktrees import Git, Worktree


def repository_for_trials(folder: Path) -> Repository:
    """Return the repository around a folder. Raises `InvalidInput` if there is none."""
    repository = Repository.around(folder)
    if repository is None:
        raise InvalidInput(
            f"Each trial works in a git worktree, and {folder} is in no repository. Run `git init`, and make a commit."
        )
    return repository


@attrs.define
class StartingFiles:
    """The checkout as it was when the command began, so that work there meanwhile reaches no trial."""

    _services: Services
    root: Path
    _owner: str
    """The name under which the checkpoints are kept."""
    _checkout: Checkpoint
    _commit: str
    _withheld: Collection[str]
    _with_uncommitted: bool
    _committed: Checkpoint | None = None
    """What a new worktree has. The first one shows that."""
    _looking: trio.Lock = attrs.Factory(trio.Lock)

    @classmethod
    async def take(
        cls, services: Services, root: Path, owner: str, *, withheld: Collection[Path], with_uncommitted: bool
    ) -> "StartingFiles":
        """Note the files under `root`. No trial gets those in `withheld`. Raises `InvalidInput` without a commit."""
        commit = await Git(services.processes, root).commit("HEAD")
        if not commit:
            raise InvalidInput(f"Each trial works in a git worktree, which needs a commit. Make one in {root}.")
        checkout = await take_checkpoint(services, owner, root)
        return cls(services, root, owner, checkout, commit, _names_under(root, withheld), with_uncommitted)

    async def fingerprint(self, without: Collection[Path]) -> str:
        """Return a hash of the tracked files, other than these and the withheld ones."""
        tracked = set((await Git(self._services.processes, self.root)("ls-files", "-z")).split("\0"))
        tracked -= {*self._withheld, *_names_under(self.root, without)}
        return digest({path: version.content for path, version in self._checkout.files.items() if path in tracked})

    async def open_for(self, run_id: str) -> WorktreeOpened:
        """Make a run's worktree, and return the event that records it as the run's own folder."""
        services = self._services
        tree = await make_worktree(services, run_id, "trial", self.root, base=self._commit, needs_setup=True)
        async with self._looking:
            if self._committed is None:
                self._committed = await take_checkpoint(services, self._owner, tree.path)
                await self._warn_of_missing_dependencies(tree.path)
        base = self._checkout if self._with_uncommitted else self._committed
        files = {path: version for path, version in base.files.items() if path not in self._withheld}
        if files != self._committed.files:
            git = Git(services.processes, tree.path, run_hooks=False)
            await put_checkpoint(git, attrs.evolve(base, files=files), self._committed)
        return WorktreeOpened(
            services.clock(), str(tree.path), tree.branch, True, CHECKOUT, repo=str(self.root), base=self._commit
        )

    async def _warn_of_missing_dependencies(self, worktree: Path) -> None:
        has_setup = setup_command(self._services.settings, self.root, None) is not None
        if not has_setup and (advice := await in_thread(advice_on_dependencies, self.root, worktree)):
            self._services.diagnose("eval", advice)

    def close(self) -> None:
        """Free the checkpoints."""
        free_checkpoints(self._owner)


def _names_under(root: Path, paths: Collection[Path]) -> set[str]:
    return {os.path.relpath(os.path.realpath(path), root) for path in paths}


def runs_with_worktrees() -> set[str]:
    """Return the short id of each run that has a worktree on this host."""
    return {path.name[:8] for path in (atomic_home() / "worktrees").glob("*-*")}


def worktrees_of(run_id: str) -> list[Path]:
    """Return the folders of a run's worktrees, with any that a kill kept out of the journal."""
    return list((atomic_home().resolve() / "worktrees").glob(f"{run_id[:8]}-*"))


async def discard_worktrees(services: Services, project: Repository, run_id: str) -> None:
    """Remove a trial's worktrees, branches and checkpoints, whatever they hold. The journal still has its changes."""
    with trio.CancelScope(shield=True):
        for path in worktrees_of(run_id):
            repository = (Repository.around(path) if (path / ".git").exists() else None) or project
            await in_thread(services.shared_folders.forget, path)
            await in_thread(_empty, path)
            await forget_deleted_worktree(repository, Worktree(path, f"atomic/{run_id[:8]}/{path.name[9:]}"))
            git = Git(services.processes, repository.common, run_hooks=False)
            commands = await git("for-each-ref", "--format=delete %(refname)", f"refs/heads/atomic/{run_id[:8]}/")
            if commands:
                await git("update-ref", "--stdin", input=f"{commands}\n")
            await in_thread(free_checkpoints, run_id)
            shutil.rmtree(writers_folder(path), ignore_errors=True)
            with contextlib.suppress(OSError):
                run_folder(run_id).rmdir()  # It stays if it has logs.
            if path.exists():
                path.rmdir()  # It goes last, so that after a kill it shows that there is more to remove.


def _empty(folder: Path) -> None:
    """Remove all that a folder holds, even the folders that a tool has made read-only."""
    for entry in folder.iterdir():
        if entry.is_symlink() or not entry.is_dir():
            entry.unlink()
            continue
        try:
            shutil.rmtree(entry)
        except PermissionError:
            entry.chmod(0o700)
            _empty(entry)
            entry.rmdir()
