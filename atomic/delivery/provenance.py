"""Tells whether an agent has had a hand in a worktree's files, so that running them needs the sandbox."""

from pathlib import Path

from atomic.journal.state import RunState
from atomic.system.processes import Processes
from atomic.workspace.worktrees import Git

_USERS_REFS = ("--exclude=atomic/*", "--branches", "--exclude=*/atomic/*", "--remotes", "--tags")


async def has_agents_work(processes: Processes, state: RunState, root: Path) -> bool:
    """Return whether the worktree at `root` has the run's changes or commits, or another run's unmerged commits."""
    tree = state.files.worktrees.get(str(root))
    changes = [event for event in state.files.changes if event.steps]
    if tree and any(event.folder == tree.name for event in changes):
        return True

    git = Git(processes, root, run_hooks=False)
    own_branch = [f"--exclude={tree.branch}"] if tree else []
    if only_here := await git("rev-list", "-1", "HEAD", "--not", *own_branch, *_USERS_REFS, "--"):
        # The user's own commit on a detached head is on no branch either.
        of_runs = ("refs/heads/atomic/", "refs/remotes/*/atomic/**")
        names = await git("for-each-ref", "--format=%(refname)", f"--contains={only_here}", *of_runs)
        if any(not name.startswith(f"refs/heads/atomic/{state.run_id[:8]}/") for name in names.splitlines()):
            return True

    # Only a move that made new commits carries a pack of them.
    moves = [move for event in changes if (move := event.change.heads.get("")) and move.commits]
    for move in moves:
        earlier = [f"^{move.before.commit}"] if move.before.commit else []
        made = ("rev-list", "--count", "--ignore-missing", str(move.after.commit), *earlier)
        if await git(*made, "--") != await git(*made, "^HEAD", "--"):
            return True
    return False
