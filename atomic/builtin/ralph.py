"""Research, plan, implement and review, each in a fresh conversation, with files and a branch as the only memory."""

import functools
from pathlib import Path
from typing import Annotated

import attrs

from atomic import Bounds, Context, workflow
from atomic.builtin.prompts.ralph import ANGLES, DESCRIBE, IMPLEMENT, PLAN, RESEARCH, REVIEW, UNCHANGED
from atomic.builtin.shared import CHECKING, READ_ONLY, artifacts, commit, give_up, head, numbered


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
) -> Change:
    """Research, plan, implement and review in a loop. End on a branch, with a pull request description."""
    start = await head(ctx, base)
    tree = await ctx.worktree("ralph", base=start)
    folder = await artifacts(ctx, "ralph", tree.path)
    diff = folder / "change.diff"
    task = functools.partial(ctx.task, cwd=tree.path)

    async def review(angle: str) -> Review:
        question = REVIEW.format(task=prompt, angle=ANGLES[angle])
        answer = await ctx.task(f"review-{angle}", question, schema=Review, reads=[diff], tools=CHECKING, cwd=tree.path)
        return answer.value

    findings: list[str] = []
    for number in range(1, max_rounds + 1):
        research = folder / f"research-{number}.md"
        plan = folder / f"plan-{number}.md"
        given = {"task": prompt, "findings": numbered(findings) or "None: this is the first round."}
        await task(f"research-{number}", RESEARCH.format(**given), tools=READ_ONLY, output=research)
        await task(f"plan-{number}", PLAN.format(**given), reads=[research], tools=READ_ONLY, output=plan)
        done = await task(f"implement-{number}", IMPLEMENT.format(**given), reads=[plan])
        if not await commit(ctx, tree.path, done.text.strip() or prompt, start, diff):
            findings = [UNCHANGED]
            continue
        reviews = await ctx.map(review, ANGLES)
        objections = [each for each in reviews if not each.approved]
        findings = []
        for objection in objections:
            findings += objection.findings or ["A reviewer did not approve."]
        if not objections:
            request = DESCRIBE.format(task=prompt)
            described = await task("describe", request, reads=[diff], previous=done, tools=READ_ONLY)
            return Change(tree.branch, tree.path, rounds=number, findings=[], description=described.text)
    change = Change(tree.branch, tree.path, rounds=max_rounds, findings=findings)
    give_up(ctx, f"The change is not approved, and max_rounds is {max_rounds}.", change)
