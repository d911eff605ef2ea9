"""`ctx.git`: the steps that turn a run's work into commits."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from atomic.authoring.awaiting import must_be_awaited
from atomic.authoring.options import PathLike
from atomic.delivery.checkout import Checkout
from atomic.delivery.checks import check_command
from atomic.delivery.committing import Committer
from atomic.delivery.merging import MakeStage, MergeOptions, merge_all
from atomic.delivery.results import Commit, Merge
from atomic.delivery.steps import DeliverySteps
from atomic.values import checking
from atomic.values.errors import InvalidInput
from atomic.workspace.worktrees import Worktree


class GitCalls:
    """What a workflow can do with git, as `ctx.git`.

    Each call takes ordinary steps, which replay, and which are safe to repeat after a kill. Git's hooks can run code
    that an agent has edited, so they run in the sandbox, and get no token.
    """

    def __init__(self, steps: DeliverySteps, cwd: Path, make_stage: MakeStage) -> None:
        self._steps = steps
        self._cwd = cwd
        self._make_stage = make_stage
        self._calls = steps.parts.calls

    @must_be_awaited
    async def commit(self, message: str, *, cwd: PathLike | None = None, allow: Sequence[str] = ()) -> Commit | None:
        """Commit the run's own changes as a step, and return the `Commit`, or `None` if it has none left to commit.

        Everyone else's uncommitted work stays uncommitted, even in a file that the run has changed too. If a file's
        changes cannot be told apart, a person is asked about it. The message gets the trailer `Atomic-Run`.

        Replay returns the same commit. After a kill there is one commit, and never two.

        Args:
            message: The commit's message.
            cwd: A folder of the repository, relative to `ctx.cwd`.
            allow: Files, folders or patterns, from the top of the repository, to commit whatever they hold.

        Raises:
            CommitRefused: The changes hold a dependency folder, a very large file, very many files, or a secret.
            ShellFailed: One of git's hooks refused the commit.
            AtomicError: The folder is not in a repository, or a merge or a rebase is under way there.
            InvalidInput: The message is empty.
        """
        if not checking.check(message, str, "The message of ctx.git.commit").strip():
            raise InvalidInput("The message of ctx.git.commit is empty.")
        allowed: list[str] = checking.check(allow, list[str], "ctx.git.commit: allow")
        folder = self._cwd / (cwd or "")

        async def work() -> Commit | None:
            checkout = await Checkout.around(self._steps.processes, folder)
            return await Committer(self._steps, checkout, message, allowed).commit()

        return await self._steps.take("commit", work, folder, asked=message, options=allowed)

    @must_be_awaited
    async def merge(
        self,
        trees: Iterable[Worktree | str],
        *,
        cwd: PathLike | None = None,
        check: str | None = None,
        resolve: bool = True,
        squash: bool = False,
    ) -> Merge:
        """Merge worktrees or branches into a folder's branch, one at a time, and return which were `merged`.

        Each merge is made and checked in a worktree of its own, and the folder gets it only once it is whole. One that
        cannot be finished is `rejected`, with the reason, and the rest go on. No branch that is given is changed.

        Each part is a step, so replay returns the same outcome, and after a kill the merge goes on where it was.

        Args:
            trees: Results of `ctx.worktree`, or names of branches.
            cwd: A folder of the checkout to merge into, relative to `ctx.cwd`.
            check: A shell command that must pass on each merge. It runs in the sandbox.
            resolve: Whether an agent resolves conflicts. If not, a branch with a conflict is rejected.
            squash: Whether each branch becomes one ordinary commit, in place of a merge commit.

        Raises:
            AtomicError: The folder is not in a repository, or has left its branch meanwhile.
            InvalidInput: An item is neither a worktree nor a name, or an option is wrong.
        """
        sources = [trees] if isinstance(trees, Worktree | str) else list(trees)
        for source in sources:
            if not isinstance(source, Worktree | str):
                raise InvalidInput(
                    f"ctx.git.merge takes results of ctx.worktree, or names of branches, not {source!r}."
                )
        options = MergeOptions(
            check=check_command(check, "ctx.git.merge: check"),
            resolve=checking.check(resolve, bool, "ctx.git.merge: resolve"),
            squash=checking.check(squash, bool, "ctx.git.merge: squash"),
        )
        return await merge_all(self._steps, self._make_stage, sources, self._cwd / (cwd or ""), options)
