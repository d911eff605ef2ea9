from typing import Annotated

from atomic import Bounds, Context, workflow


@workflow
async def migrate(
    ctx: Context,
    change: Annotated[str, "What to change"],
    folders: Annotated[list[str], "Each gets an agent and a branch"],
    check: Annotated[str, "Passes when the change is right"] = "make test",
    rounds: Annotated[int, Bounds(ge=1, le=10)] = 3,
) -> dict[str, str]:
    """Make one change in many folders, each on its own branch, until the check passes."""

    async def one(folder: str) -> str:
        tree = await ctx.worktree(folder)
        async with ctx.stage(folder, cwd=tree.path) as agent:
            prompt = f"In {folder} only: {change}"
            for _ in range(rounds):
                await agent.prompt(prompt)
                checked = await ctx.shell("check", check, cwd=tree.path, check=False, sandbox=True, timeout=1800)
                if checked.exit_code == 0:
                    await ctx.shell("add", ["git", "add", "--all"], cwd=tree.path)
                    await ctx.shell("commit", ["git", "commit", "-m", f"{folder}: {change}"], cwd=tree.path)
                    return tree.branch
                prompt = f"`{check}` fails:\n{(checked.stdout + checked.stderr)[-5000:]}"
        return f"Still failing, in {tree.path}"

    outcomes = await ctx.map(one, folders, failure_mode="return")
    return {folder: each.value if each.ok else str(each.error) for folder, each in zip(folders, outcomes, strict=True)}
