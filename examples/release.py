import attrs

from atomic import Budget, Context, workflow


@attrs.frozen
class Notes:
    version: str
    """Such as v1.4.0."""
    text: str


@workflow(budget=Budget(tokens=200_000))
async def release(ctx: Context, remote: str = "origin") -> str:
    """Draft release notes, let a person edit and approve them, and push the tag."""
    last = (await ctx.shell("last tag", ["git", "describe", "--tags", "--abbrev=0"], check=False)).stdout.strip()
    head = (await ctx.shell("head", ["git", "rev-parse", "HEAD"])).stdout.strip()
    log = await ctx.shell("log", ["git", "log", "--format=%s%n%b", f"{last}..{head}" if last else head])

    prompt = f"Write release notes for these commits, and choose the version that follows {last or 'none'}."
    notes = (await ctx.task("draft", prompt, previous=log.stdout, schema=Notes, tools=["read", "grep"])).value
    text = await ctx.ui.editor("Edit the notes", notes.text)
    if not await ctx.ui.confirm(f"Publish {notes.version}?", details=text):
        ctx.exit("cancelled", reason="The release was declined.")

    tag = ["git", "tag", "--annotate", "--cleanup=whitespace", "--file=-", "--", notes.version, head]
    await ctx.shell("tag", tag, input=text, on_interrupt="ask")
    await ctx.shell("push", ["git", "push", remote, f"refs/tags/{notes.version}"], retries=3)
    return notes.version
