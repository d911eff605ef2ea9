"""`ctx.git`: the steps that turn a run's work into commits and pull requests."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from atomic.authoring.awaiting import must_be_awaited
from atomic.authoring.options import PathLike
from atomic.delivery.checkout import Checkout
from atomic.delivery.checks import check_command
from atomic.delivery.committing import Committer
from atomic.delivery.merging import MakeStage, MergeOptions, merge_all
from atomic.delivery.results import Commit, Merge
from atomic.delivery.steps import DeliverySteps
from atomic.forge.values import Issue
from atomic.values import checking
from atomic.values.errors import InvalidInput
from atomic.workspace.worktrees import Worktree

if TYPE_CHECKING:
    from atomic.delivery.pull_requests import PullRequest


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
                The run's pushes let them through too.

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

        return await self._steps.take("commit", work, folder, asked=message, options=allowed, allow=allowed)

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

    @must_be_awaited
    async def pull_request(
        self,
        title: str,
        *,
        body: str = "",
        base: str | None = None,
        draft: bool = False,
        cwd: PathLike | None = None,
        allow: Sequence[str] = (),
    ) -> "PullRequest":
        """Push a folder's commits to a branch of the run's own on `origin`'s forge, and open a pull request.

        Each commit is screened as `commit` screens changes, whoever made it.

        Replay returns the same pull request, and after a kill there is one. A fork opens another. A forge that is
        down, a spent rate limit or a missing token blocks the run, which can go on later.

        Args:
            title: Its title.
            body: Its description, in Markdown.
            base: The branch that it goes into. The default is that of the run's trigger, or else the repository's.
            draft: Whether it is marked as not ready for review.
            cwd: A folder of the checkout whose commits it has, relative to `ctx.cwd`.
            allow: Files, folders or patterns to publish whatever they hold, beside those that a `commit` allowed.

        Raises:
            PushRefused: It would publish commits that the run did not make, or that `commit` would have refused.
            ShellFailed: The `pre-push` hook refused.
            StepFailed: There is no commit that `base` lacks.
            ForgeError: The forge refused.
            InvalidConfig: The forge of `origin` is not known.
            InvalidInput: The title is empty, or the forge has no such `base`.
        """
        from atomic.delivery.pull_requests import open_pull_request  # A run that only commits loads no HTTP client.

        title = " ".join(checking.check(title, str, "The title of ctx.git.pull_request").split())
        if not title:
            raise InvalidInput("The title of ctx.git.pull_request is empty.")
        checking.check(body, str, "ctx.git.pull_request: body")
        checking.check(base, str | None, "ctx.git.pull_request: base")
        draft = checking.check(draft, bool, "ctx.git.pull_request: draft")
        allowed: list[str] = checking.check(allow, list[str], "ctx.git.pull_request: allow")
        return await open_pull_request(self._steps, self._cwd / (cwd or ""), title, body, base, draft, allowed)

    @must_be_awaited
    async def issue(self, number: int) -> Issue:
        """Read an issue of `origin`'s forge as a step, and return it. Replay returns it as it was then.

        Raises:
            ForgeError: There is no such issue.
        """
        from atomic.delivery.pull_requests import read_issue

        return await read_issue(self._steps, self._cwd, checking.check(number, int, "The number of ctx.git.issue"))

    @must_be_awaited
    async def comment(self, issue: Issue | int, text: str) -> None:
        """Comment on an issue of `origin`'s forge as a step, in Markdown. After a kill there is one copy.

        Raises:
            ForgeError: The forge refused.
            InvalidInput: The text is empty.
        """
        from atomic.delivery.pull_requests import post_comment

        number = (
            issue.number if isinstance(issue, Issue) else checking.check(issue, int, "The issue of ctx.git.comment")
        )
        await post_comment(self._steps, self._cwd, number, text)
