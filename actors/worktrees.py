"""The git worktrees of a run. Each is recorded in the journal, so that resume finds it and status lists it."""

import re
from pathlib import Path

from atomic.actors.recorder import RunRecorder
from atomic.agent.services import Services
from atomic.journal.events import Warned
from atomic.journal.file_events import WorktreeOpened
from atomic.journal.relocation import worktree_name
from atomic.journal.state import Node
from atomic.values.settings import atomic_home
from atomic.workspace.repository import Repository
from atomic.workspace.submodules import empty_submodules
from atomic.workspace.worktree_lifecycle import ensure_worktree
from atomic.workspace.worktrees import Git, Worktree


async def make_worktree(
    services: Services,
    run_id: str,
    label: str,
    repo: Path,
    *,
    base: str | None = None,
    branch: str | None = None,
    needs_setup: bool = False,
) -> Worktree:
    """Return the run's worktree with this label, and make it if it does not exist."""
    short_id = run_id[:8]
    slug = re.sub(r"[^A-Za-z0-9_]+", "-", label).strip("-")[-80:] or "worktree"
    path = atomic_home().resolve() / "worktrees" / f"{short_id}-{slug}"
    branch = branch or f"atomic/{short_id}/{slug}"
    return await ensure_worktree(
        services.processes, repo, path, branch=branch, base=base, hidden=services.hidden, needs_setup=needs_setup
    )


async def open_worktree(
    recorder: RunRecorder,
    services: Services,
    opener: Node,
    label: str,
    repo: Path,
    *,
    base: str | None = None,
    branch: str | None = None,
    temporary: bool = False,
    needs_setup: bool = False,
) -> Worktree:
    """Make a worktree for a live run, record it, and return it.

    A `temporary` one is removed when the run ends, unless it holds work or output. Its branch stays.
    """
    name = worktree_name(opener)
    if known := recorder.state.files.worktree_named(name):  # If it was missing, it was made again before this step.
        return Worktree(Path(known.path), known.branch)
    plan = recorder.state.fork_plan
    earlier = plan.bases.get(name) if plan else None
    start = base
    is_pinned = plan is not None and plan.pinned_base(name) is not None
    if earlier and (is_pinned or earlier.today == await Git(services.processes, repo).commit(base or "HEAD")):
        start = earlier.then
    tree = await make_worktree(
        services, recorder.state.run_id, label, repo, base=start, branch=branch, needs_setup=needs_setup
    )
    git = Git(services.processes, tree.path)
    source = Repository.around(repo.resolve())
    path = str(tree.path)
    if path not in recorder.state.files.worktrees:
        commit = await git.commit("HEAD")
        opened = WorktreeOpened(
            recorder.clock(),
            path,
            tree.branch,
            temporary,
            name=name,
            repo=str(repo.resolve()),
            base=commit,
            step=opener.index,
            ref=base,
        )
        recorder.record(opened)
    if source:
        for folder in await empty_submodules(source.root, git):
            text = (
                f"The submodule {folder} is empty in a worktree, because your copy lacks the commit that is needed. "
                "Run `git fetch` in it before the next run."
            )
            recorder.record(Warned(recorder.clock(), "worktree", text, subject=str(folder)))
    await recorder.flushed()
    return tree
