from typing import Annotated

from atomic import Bounds, Context, Worktree, workflow


@workflow(worktree=True)
async def migrate(
    ctx: Context,
    change: Annotated[str, "What to change"],
    folders: Annotated[list[str], "Each gets an agent and a branch"],
    check: Annotated[str, "Passes when the change is right"] = "make test",
    rounds: Annotated[int, Bounds(ge=1, le=10)] = 3,
) -> dict[str, str]:
    """Make one change in many folders side by side, and merge what passes the check into the run's own branch."""

    async def one(folder: str) -> Worktree:
        tree = await ctx.worktree(folder)
        await ctx.task(folder, f"In {folder} only: {change}", cwd=tree.path, check=check, rounds=rounds)
        await ctx.git.commit(f"{folder}: {change}", cwd=tree.path)
        return tree

    outcomes = dict(zip(folders, await ctx.map(one, folders, failure_mode="return"), strict=True))
    merge = await ctx.git.merge([each.value for each in outcomes.values() if each.value], check=check)
    return {
        folder: merge.rejected.get(each.value.branch, "Merged.") if each.value else str(each.error)
        for folder, each in outcomes.items()
    }
