"""From an issue or a text to a pull request, whose failed checks and reviews are answered until it ends."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import attrs

from atomic import (
    Bounds,
    CheckFailed,
    CommitRefused,
    Context,
    Issue,
    Issues,
    PushRefused,
    ShellFailed,
    StepFailed,
    workflow,
)
from atomic.builtin.prompts.ralph import REFUSED, UNCHANGED
from atomic.builtin.prompts.ticket import DESCRIBE, FIND_CHECK, IMPLEMENT, REVIEW, REVISE
from atomic.builtin.shared import CHECKING, READ_ONLY, artifacts, give_up, head, numbered, write_diff

if TYPE_CHECKING:
    from atomic import PullRequest


# What an agent found to be the project's check.
@attrs.frozen
class FoundCheck:
    command: str | None


# The independent reviewer's judgement.
@attrs.frozen
class Verdict:
    findings: list[str]
    approved: bool


# The text of the pull request.
@attrs.frozen
class Description:
    title: str
    body: str


# The workflow's result: how the pull request ended.
@attrs.frozen
class Delivery:
    url: str
    merged: bool

    def __str__(self) -> str:
        return f"{self.url} was {'merged' if self.merged else 'closed without a merge'}."


@attrs.define
class _Work:
    """The work on one ticket, in the run's worktree."""

    ctx: Context
    issue: Issue | None
    ticket: str
    check: str | None
    max_rounds: int
    start: str
    diff: Path
    attempts: int = 0
    has_commits: bool = False
    pull: "PullRequest | None" = None

    async def stop(self, reason: str) -> NoReturn:
        """Give up, and say so on the issue and on the pull request."""
        notice = f"Atomic has given up on this. {reason}"
        if self.issue:
            await self.ctx.git.comment(self.issue, notice)
        if self.pull:
            await self.pull.comment(notice)
        give_up(self.ctx, reason, self.pull.url if self.pull else None)

    async def revise(self, feedback: str | None) -> str:
        """Have the work done or changed until it passes the check and is committed. Return the agent's account."""
        for _ in range(self.max_rounds):
            account, problems = await self._attempt(feedback)
            if not problems:
                return account
            feedback = "\n\n".join(filter(None, (feedback, numbered(problems))))
        await self.stop(f"After {self.max_rounds} attempts, there was no change that passed the project's checks.")

    async def _attempt(self, feedback: str | None) -> tuple[str, list[str]]:
        ctx = self.ctx
        self.attempts += 1
        request = (REVISE if feedback else IMPLEMENT).format(ticket=self.ticket, feedback=feedback)
        reads = [self.diff] if self.has_commits else []
        try:
            account = (
                await ctx.task(f"implement-{self.attempts}", request, reads=reads, check=self.check)
            ).text.strip()
            await ctx.git.commit(account or self.ticket)
        except CommitRefused as refused:
            return "", [REFUSED.format(path=path, reason=reason) for path, reason in refused.files.items()]
        except (CheckFailed, ShellFailed) as failed:
            return "", [str(failed)]
        self.has_commits = await write_diff(ctx, ctx.cwd, self.start, self.diff)
        return account, [] if self.has_commits else [UNCHANGED]

    async def pass_review(self) -> list[str]:
        """Revise until an agent that took no part approves. Return the findings that stand after the last round."""
        question = REVIEW.format(ticket=self.ticket)
        findings: list[str] = []
        for _ in range(self.max_rounds):
            if findings:
                await self.revise(numbered(findings))
            name = f"review-{self.attempts}"
            verdict = (await self.ctx.task(name, question, schema=Verdict, reads=[self.diff], tools=CHECKING)).value
            if verdict.approved:
                return []
            findings = verdict.findings or ["The reviewer did not approve."]
        return findings

    async def get_approval(self, question: str) -> None:
        """Show a person the change, and revise it until they approve."""
        while True:
            answer = await self.ctx.ui.review(question)
            if answer.approved:
                return
            if not answer.feedback:
                await self.stop("A person declined the change.")
            await self.revise(answer.feedback)

    async def publish(self, base: str | None) -> "PullRequest":
        """Have the change reviewed and approved, and open its pull request."""
        findings = await self.pass_review()
        tested = f"It passes `{self.check}`." if self.check else "The project has no check that could be run."
        standing = f"\nThe reviewer still objects:\n{numbered(findings)}" if findings else ""
        await self.get_approval(f"Open a pull request with this change? {tested}{standing}")
        request = DESCRIBE.format(ticket=self.ticket, tested=tested)
        text = (await self.ctx.task("describe", request, schema=Description, reads=[self.diff], tools=READ_ONLY)).value
        body = f"{text.body}\n\nCloses #{self.issue.number}." if self.issue else text.body
        pull = await self.ctx.git.pull_request(text.title.strip() or self.ticket.splitlines()[0], body=body, base=base)
        self.pull = pull
        self.ctx.log(f"Opened {pull.url}")
        return pull

    async def follow(self, pull: "PullRequest", ask_after: int) -> Delivery:
        """Answer failed checks, reviews and comments until the pull request is merged or closed."""
        rounds = 0
        while True:
            event = await pull.next_event()
            if event.kind in ("merged", "closed"):
                return Delivery(pull.url, merged=event.kind == "merged")
            if event.approved or not event.text:
                continue
            if rounds == ask_after:
                rounds = 0
                await self.get_approval(f"{pull.url} has had {ask_after} more rounds, and needs another. Go on?")
            rounds += 1
            account = await self.revise(event.text)
            if await self._push(pull):
                await pull.comment(account or "Done.")
            else:
                await pull.comment("This ended while Atomic was working on the last feedback, so that was not pushed.")

    async def _push(self, pull: "PullRequest") -> str | None:
        """Push as `pull.push` does. If someone else has pushed to the branch, merge their commits first."""
        try:
            return await pull.push()
        except PushRefused as refused:
            if refused.code != "branch_moved":
                raise
            if (await self.ctx.git.merge([f"origin/{pull.branch}"], check=self.check)).rejected:
                await self.stop(f"The commits that someone else has pushed to {pull.url} could not be merged.")
            return await pull.push()


@workflow(worktree=True, on=[Issues()])
async def ticket(
    ctx: Context,
    prompt: Annotated[str, "The change to make, or what to add to the issue"] = "",
    issue: Annotated[Issue | int | None, "An issue of the project's forge, or its number"] = None,
    check: Annotated[str | None, "A shell command that must pass. By default an agent finds the project's"] = None,
    base: Annotated[str | None, "The branch that the pull request goes into"] = None,
    max_rounds: Annotated[int, "The most attempts to pass the check, and to pass the review", Bounds(ge=1)] = 3,
    ask_after: Annotated[int, "The rounds on the pull request before a person is asked again", Bounds(ge=1)] = 5,
) -> Delivery:
    """Turn an issue or a text into a pull request, and answer its checks and reviews until it is merged or closed."""
    if isinstance(issue, int):
        issue = await ctx.git.issue(issue)
    text = (f"{issue.title}\n\n{issue.body}\n\n{prompt}" if issue else prompt).strip()
    if not text:
        ctx.exit("cancelled", reason='ticket needs something to do. Give it prompt="…" or issue=NUMBER.')
    if issue:
        await ctx.git.comment(issue, "Atomic has started on this.")
    try:
        start = await head(ctx)
        diff = await artifacts(ctx, "ticket", ctx.cwd) / "change.diff"
        if check is None:
            check = (await ctx.task("find-check", FIND_CHECK, schema=FoundCheck, tools=READ_ONLY)).value.command
        work = _Work(ctx, issue, text, check or None, max_rounds, start, diff)
        await work.revise(None)
        return await work.follow(await work.publish(base), ask_after)
    except StepFailed:
        if issue:  # The error itself may say more than the issue's readers should know.
            await ctx.git.comment(issue, f"Atomic has stopped on an error. See `atomic status {ctx.run_id[:8]}`.")
        raise
