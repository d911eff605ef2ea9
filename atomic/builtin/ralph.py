"""Research, plan, implement and review, each in a fresh conversation, with files and a branch as the only memory."""

import functools
from pathlib import Path
from typing import Annotated

import attrs

from atomic import Bounds, CheckFailed, CommitRefused, Context, ShellFailed, workflow
from atomic.builtin.prompts.ralph import (
    ANGLES,
    DESCRIBE,
    EARLIER,
    IMPLEMENT,
    PLAN,
    REFUSED,
    RESEARCH,
    REVIEW,
    UNCHANGED,
)
from atomic.builtin.shared import CHECKING, READ_ONLY, CheckCommand, artifacts, give_up, head, numbered, write_diff


# One reviewer's judgement of the change.
@attrs.frozen
class Review:
    findings: list[str]
    approved: bool


# The workflow's result: the branch that has the change, and how its review ended.
@attrs.frozen
class Change:
    branch: str
    worktree: Path
    rounds: int
    findings: list[str]
    """Those that still stand."""
    description: str | None = None
    """For the pull request, once the change is approved."""

    def __str__(self) -> str:
        return f"{self.description or numbered(self.findings)}\n\nThe work is on branch {self.branch}."


@workflow
async def ralph(
    ctx: Context,
    prompt: Annotated[str, "The change to make"],
    base: Annotated[str, "The branch or commit to start from"] = "HEAD",
    max_rounds: Annotated[int, "The most rounds of research, planning, work and review", Bounds(ge=1)] = 4,
    check: CheckCommand = None,
) -> Change:
    """Research, plan, implement and review in a loop. End on a branch, with a pull request description."""
    start = await head(ctx, base)
    tree = await ctx.worktree("ralph", base=start)
    folder = await artifacts(ctx, "ralph", tree.path)
    task = functools.partial(ctx.task, cwd=tree.path)
    findings: list[str] = []
    earlier: list[str] = []

    def history() -> str:
        return EARLIER.format(findings=numbered(earlier)) if earlier else ""

    async def review(diff: Path, angle: str) -> Review:
        question = REVIEW.format(task=prompt, earlier=history(), angle=ANGLES[angle])
        answer = await ctx.task(f"review-{angle}", question, schema=Review, reads=[diff], tools=CHECKING, cwd=tree.path)
        return answer.value

    async def implement(name: str, request: str, reads: list[Path]) -> tuple[str, list[str]]:
        """Have the work done and committed. Return the agent's account of it, and what is known to be wrong."""
        problems = []
        try:
            account = (await task(name, request, reads=reads, check=check or None)).text
        except CheckFailed as failed:
            account = failed.answer
            problems.append(str(failed))
        try:
            await ctx.git.commit(account.strip() or prompt, cwd=tree.path)
        except CommitRefused as refused:
            problems += [REFUSED.format(path=path, reason=reason) for path, reason in refused.files.items()]
        except ShellFailed as refused_by_hook:
            problems.append(str(refused_by_hook))
        return account, problems

    so_far: list[Path] = []
    for number in range(1, max_rounds + 1):
        research = folder / f"research-{number}.md"
        plan = folder / f"plan-{number}.md"
        diff = folder / f"change-{number}.diff"
        given = {
            "task": prompt,
            "earlier": history(),
            "findings": numbered(findings) or "None: this is the first round.",
        }
        await task(f"research-{number}", RESEARCH.format(**given), reads=so_far, tools=READ_ONLY, output=research)
        await task(f"plan-{number}", PLAN.format(**given), reads=[research, *so_far], tools=READ_ONLY, output=plan)
        earlier += [finding for finding in findings if finding not in earlier]
        account, findings = await implement(f"implement-{number}", IMPLEMENT.format(**given), [plan, *so_far])
        so_far = [diff] if await write_diff(ctx, tree.path, start, diff) else []
        if not so_far and not findings:
            findings = [UNCHANGED]
        if findings:
            continue
        for objection in await ctx.map(functools.partial(review, diff), ANGLES):
            if not objection.approved:
                findings += objection.findings or ["A reviewer did not approve."]
        if not findings:
            request = DESCRIBE.format(task=prompt)
            described = await task("describe", request, reads=[diff], previous=account, tools=READ_ONLY)
            return Change(tree.branch, tree.path, rounds=number, findings=[], description=described.text)
    change = Change(tree.branch, tree.path, rounds=max_rounds, findings=findings)
    give_up(ctx, f"The change is not approved, and max_rounds is {max_rounds}.", change)
