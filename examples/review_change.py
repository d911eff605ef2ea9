from typing import Literal

import attrs

from atomic import Context, workflow


@attrs.frozen
class Review:
    approved: bool
    findings: list[str]


@workflow
async def review_change(
    ctx: Context, base: str = "main", depth: Literal["quick", "deep"] = "quick", check: str | None = None
) -> dict:
    """Review a branch from three angles, and ask before merging."""
    diff = await ctx.shell("diff", ["git", "diff", base])

    async def review(angle: str) -> Review:
        prompt = f"Give a {depth} review of this diff for {angle}:\n{diff.stdout}"
        return (await ctx.task(f"review-{angle}", prompt, schema=Review, tools=["read", "grep"])).value

    reviews = await ctx.map(review, ["correctness", "security", "tests"])
    findings = [finding for r in reviews for finding in r.findings]
    if findings:
        await ctx.task("fix", "Fix these:\n" + "\n".join(findings), check=check)
        await ctx.git.commit("Address the review")
    if await ctx.ui.confirm(f"Merge into {base}?"):
        await ctx.shell("merge", ["git", "push", "origin", f"HEAD:{base}"])
    return {"findings": findings}
