"""Clears away the worktrees and branches that a finished run has left, wherever nothing is lost by that."""

from collections.abc import Sequence
from pathlib import Path

from atomic.journal.file_events import WorktreeOpened
from atomic.system.processes import Processes
from atomic.values.leftovers import Leftover
from atomic.workspace.repository import Repository
from atomic.workspace.worktree_removal import detach, forget_deleted_worktree, remove_worktree
from atomic.workspace.worktrees import Git, Worktree

_NOT_MERGED = "it has commits that are not merged"


class RunLeftovers:
    """The worktrees and branches of one finished run in one repository."""

    def __init__(self, processes: Processes, repository: Repository, run_id: str, *, dry_run: bool) -> None:
        self._processes = processes
        self._repository = repository
        self._run_id = run_id
        self._dry_run = dry_run
        self._git = Git(processes, repository.main_checkout or repository.root, run_hooks=False)
        self._branches: list[str] = []
        """Those that Atomic named for the run, and has not removed. One that the workflow named is never removed."""

    async def clear(self, trees: Sequence[WorktreeOpened], *, thorough: bool, result: str) -> list[Leftover]:
        """Remove what can go, and return all that was removed or kept. `trees` are in the order of their making.

        Whoever started the run may still want to look at some things, which therefore go only if the clearing is
        `thorough`: a branch or a `ctx.worktree` that the text of its `result` names, a `ctx.worktree` whose branch is
        not merged, and a worktree whose uncommitted changes the main checkout has too.
        """
        prefix = f"refs/heads/atomic/{self._run_id[:8]}/"
        self._branches = (await self._git("for-each-ref", "--format=%(refname:lstrip=2)", prefix)).splitlines()
        wanted = "" if thorough else result
        found = []
        for tree in reversed(trees):  # Of two branches with the same commits, the earlier is the one to keep.
            is_kept = False
            if Path(tree.path).exists():
                found.append(await self._clear_worktree(tree, thorough=thorough, is_wanted=tree.path in wanted))
                is_kept = not found[-1].removed
            elif not self._dry_run:
                await forget_deleted_worktree(self._repository, Worktree(Path(tree.path), tree.branch))
            if tree.branch in self._branches and tree.branch not in wanted:
                found.append(await self._clear_branch(tree, has_worktree=is_kept))
        return found

    async def _is_merged(self, tree: WorktreeOpened, branch: str) -> bool:
        """Return whether the branch has no commit of its own, beside the user's branches and the run's others.

        The branches of other runs do not count, because a fork has the same commits as its source.
        """
        others = [f"refs/heads/{name}" for name in self._branches if name != branch]
        local = ("--exclude=atomic/*", f"--exclude={branch}", "--branches")
        remote = ("--exclude=*/atomic/*", f"--exclude=*/{branch}", "--remotes")
        known = [tree.base] if tree.base else []
        elsewhere = ("HEAD", *local, *remote, *others, *known)
        return not await self._git("rev-list", "-1", "--ignore-missing", f"refs/heads/{branch}", "--not", *elsewhere)

    async def _clear_worktree(self, tree: WorktreeOpened, *, thorough: bool, is_wanted: bool) -> Leftover:
        path = Path(tree.path)
        branch = await Git(self._processes, path)("branch", "--show-current")
        has_own_commits = bool(branch) and not await self._is_merged(tree, branch)
        if (has_own_commits or is_wanted) and not (tree.temporary or thorough):
            reason: str | None = "it may still be wanted"
        else:
            applied_to = self._git.folder if thorough else None
            reason = await remove_worktree(self._processes, path, applied_to=applied_to, dry_run=self._dry_run)
        if reason and has_own_commits and not self._dry_run:
            await detach(self._processes, path)
        return Leftover(self._run_id, "worktree", tree.path, removed=reason is None, reason=reason)

    async def _clear_branch(self, tree: WorktreeOpened, *, has_worktree: bool) -> Leftover:
        reason = None
        if not await self._is_merged(tree, tree.branch):
            reason = _NOT_MERGED
        elif has_worktree:
            reason = "its worktree is kept"
        elif await self._is_checked_out_elsewhere(tree):
            reason = "it is checked out"
        else:
            self._branches.remove(tree.branch)
            if not self._dry_run:
                await self._git("branch", "--quiet", "--delete", "--force", tree.branch)
        return Leftover(self._run_id, "branch", tree.branch, removed=reason is None, reason=reason)

    async def _is_checked_out_elsewhere(self, tree: WorktreeOpened) -> bool:
        checkout = await self._git("for-each-ref", "--format=%(worktreepath)", f"refs/heads/{tree.branch}")
        return checkout not in ("", tree.path)
