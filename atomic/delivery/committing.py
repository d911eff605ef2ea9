"""The work of `ctx.git.commit`.

The commit is put together on an index of its own, so whatever the user has staged stays out of it, and a refusal or a
kill changes nothing. It takes effect at one moment, when the branch moves.
"""

import contextlib
import shutil
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

import attrs
import trio

from atomic.actors.branch import current_step
from atomic.delivery.agents_commits import problems_in_agents_commits
from atomic.delivery.checkout import NOT_INTO_SUBMODULES, Checkout, Entry, EntryEdit
from atomic.delivery.hooks import Hooks, step_trailer
from atomic.delivery.own_changes import OwnChanges, merge_entries
from atomic.delivery.results import Commit
from atomic.delivery.screening import Screening, as_lines, refusal
from atomic.delivery.steps import DeliverySteps
from atomic.delivery.uncommitted import Uncommitted, find_uncommitted
from atomic.values.errors import ShellFailed
from atomic.values.questions import Question
from atomic.workspace.three_way import Conflict
from atomic.workspace.worktrees import GitFailed

_UNFINISHED = {"MERGE_HEAD": "merge", "CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert"}
_UNFINISHED |= {"rebase-merge": "rebase", "rebase-apply": "rebase"}


@attrs.frozen
class Committer:
    """Commits the run's changes to one checkout, as the step that is at work."""

    _steps: DeliverySteps
    _checkout: Checkout
    _message: str
    _allow: Sequence[str]

    async def commit(self) -> Commit | None:
        """Make the commit and return it, or return `None` if the run has nothing uncommitted."""
        checkout = self._checkout
        async with self._steps.one_at_a_time(checkout.root):
            if earlier := await self._commit_of_earlier_attempt():
                return await self._finish(earlier)
            self._require_no_operation()
            found = await self._changes_to_commit()
            if problems := await problems_in_agents_commits(checkout, found.by_agents, self._allow):
                raise refusal(checkout, problems)
            if not found.own.paths:
                return None
            async with self._steps.writing(checkout.root):
                made = await self._store_commit(found)
                if made is None:
                    return None
                subject = self._message.strip().partition("\n")[0].replace("\0", "")[:200]
                with trio.CancelScope(shield=True):
                    await checkout("update-ref", "-m", f"commit: {subject}", "HEAD", made, found.head)
                    commit = await self._finish(made)
                hooks = await Hooks.of(self._steps, checkout)
                await hooks.run("post-commit", check=False)
                return commit

    async def _commit_of_earlier_attempt(self) -> str:
        if current_step().attempt == 1 or not await self._checkout.commit_id("HEAD"):
            return ""
        return await self._checkout("rev-list", "-1", "--fixed-strings", f"--grep={step_trailer()}", "HEAD", "--")

    def _require_no_operation(self) -> None:
        for name, operation in _UNFINISHED.items():
            if (self._checkout.repository.own / name).exists():
                raise GitFailed(
                    f"Nothing was committed, because a {operation} is under way in {self._checkout.root}. "
                    "Finish or abort it, and resume the run."
                )

    async def _changes_to_commit(self) -> Uncommitted:
        """Return the run's changes. Those that may hold someone else's work are included only if a person agrees."""
        answers: dict[str, bool] = {}
        while True:  # Files can change while the question is open, so they are looked at again.
            found = await find_uncommitted(self._steps, self._checkout, self._allow)
            screening = self._screening(found)
            doubts = {path: why for path, why in sorted(found.own.doubts.items()) if not screening.allows(path)}
            unasked = {path: why for path, why in doubts.items() if path not in answers}
            if not unasked:
                return attrs.evolve(found, own=found.own.without({path for path in doubts if not answers[path]}))
            message = "These files may hold someone else's work. Commit them too? If not, they stay uncommitted."
            answer = await self._steps.ask(
                "commit shared files", Question("confirm", message, details=as_lines(unasked))
            )
            answers |= dict.fromkeys(unasked, answer is True)

    def _screening(self, found: Uncommitted) -> Screening:
        return Screening(self._checkout, found.committed, self._allow)

    async def _store_commit(self, found: Uncommitted) -> str | None:
        """Store the commit, and return its id. No branch has it yet."""
        parent_tree = await self._checkout.tree_of(found.head)
        async with self._own_index(parent_tree) as draft:
            await stage_screened(draft, self._screening(found), found.own, parent_tree)
            hooks = await Hooks.of(self._steps, draft)
            if hooks.has("pre-commit") and await draft.staged_edits(parent_tree):
                await _run_pre_commit(hooks, draft, found)
            tree = await draft("write-tree")
            if tree == parent_tree:
                return None
            message = await hooks.finish_message(self._message)
        return await self._checkout.new_commit(tree, [found.head], message)

    @contextlib.asynccontextmanager
    async def _own_index(self, tree: str) -> AsyncIterator[Checkout]:
        """Yield the checkout with a temporary index that holds this tree. A hook in the sandbox can write it."""
        git_folder = self._checkout.repository.own
        with tempfile.TemporaryDirectory(prefix="atomic-index-", dir=git_folder) as folder:
            draft = attrs.evolve(self._checkout, index=Path(folder, "index"))
            with contextlib.suppress(FileNotFoundError):  # With the times in this copy, git reads only what changed.
                await trio.to_thread.run_sync(shutil.copy2, git_folder / "index", Path(folder, "index"))
            await draft("read-tree", "--reset", "-i", tree)
            yield draft

    async def _finish(self, commit: str) -> Commit:
        """Bring the checkout's index up to date with a commit, keeping what the user had staged, and return it."""
        checkout = self._checkout
        parent_tree = await checkout.tree_of(await checkout.commit_id(f"{commit}^"))
        edits = await checkout.edits(parent_tree, commit)
        if await checkout.commit_id("HEAD") == commit:
            await checkout.stage_entries(await self._index_after(edits, commit, parent_tree))
            await checkout("update-index", "-q", "--refresh", accept=1)
        return Commit(commit, sorted(edits))

    async def _index_after(
        self, edits: Mapping[str, EntryEdit], commit: str, parent_tree: str
    ) -> dict[str, Entry | None]:
        checkout = self._checkout
        entries = {path: edit.after for path, edit in edits.items()}
        staged = await checkout.staged_edits(parent_tree)
        if staged_too := staged.keys() & edits.keys():
            with_other_edits = await checkout.rows(
                "diff", "--name-only", "--no-renames", NOT_INTO_SUBMODULES, commit, "--"
            )
            for path in staged_too.intersection(with_other_edits):
                with contextlib.suppress(Conflict):  # The working file still has the user's edit.
                    entries[path] = await merge_entries(
                        self._steps.processes, checkout, edits[path], staged[path].after
                    )
        return entries


async def stage_screened(checkout: Checkout, screening: Screening, own: OwnChanges, parent_tree: str) -> None:
    """Stage these changes, or raise `CommitRefused` with all that stands in the way."""
    problems = await trio.to_thread.run_sync(screening.by_path, own.paths)
    refused_folders = tuple(name for name in problems if name.endswith("/"))
    rest = own.without({path for path in own.paths if path in problems or path.startswith(refused_folders)})
    await checkout.stage_entries(rest.entries)
    await checkout.stage_files(rest.whole)
    problems |= await screening.by_content(await checkout.staged_edits(parent_tree))
    if problems:
        raise refusal(checkout, problems)


async def _run_pre_commit(hooks: Hooks, draft: Checkout, found: Uncommitted) -> None:
    """Run the hook. What it stages is kept, except in files that have someone else's uncommitted work."""
    planned = await draft("write-tree")
    try:
        await hooks.run("pre-commit")
    except ShellFailed:
        # A formatter fails when it has rewritten a file. A person would then add the file, and commit again.
        await draft.stage_files(found.own.whole)
        if not await draft.staged_edits(planned):
            raise
        await hooks.run("pre-commit")
    not_ours = found.paths - found.own.whole
    by_hook = await draft.staged_edits(planned)
    await draft.stage_entries({path: edit.before for path, edit in by_hook.items() if path in not_ours})
