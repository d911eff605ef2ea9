"""One conversation, with a person in its loop. The wait for their feedback needs no process."""

from pathlib import Path
from typing import Annotated

import attrs

from atomic import Bounds, Context, workflow
from atomic.builtin.prompts.design import DRAFT, MISSING, REFINE
from atomic.builtin.shared import READ_ONLY, artifacts, give_up


# The workflow's result: the latest preview, and whether a person approved it.
@attrs.frozen
class Design:
    preview: Path
    approved: bool
    notes: str
    feedback: list[str]

    def __str__(self) -> str:
        return f"{self.notes}\n\nThe preview is {self.preview}"


@workflow
async def design(
    ctx: Context,
    prompt: Annotated[str, "The brief: what it is, who it is for, and how it should feel"],
    max_rounds: Annotated[int, "The most versions to make", Bounds(ge=1)] = 6,
) -> Design:
    """Turn a brief into an HTML preview, and refine it on a person's feedback."""
    preview = await artifacts(ctx, "design") / "preview.html"
    feedback: list[str] = []
    instruction = DRAFT.format(brief=prompt, path=preview)
    async with ctx.stage("design", tools=[*READ_ONLY, "write", "edit"]) as designer:
        for version in range(1, max_rounds + 1):
            notes = (await designer.prompt(instruction)).text
            written = await ctx.shell("written", ["test", "-s", preview], check=False)
            if written.exit_code != 0:
                instruction = MISSING.format(path=preview)
                continue
            question = f"Open {preview.absolute().as_uri()}. Do you approve version {version}?"
            if await ctx.ui.confirm(question, name="approve", details=notes):
                return Design(preview, approved=True, notes=notes, feedback=feedback)
            if version < max_rounds:
                feedback.append(await ctx.ui.input("What should change?", name="feedback"))
                instruction = REFINE.format(feedback=feedback[-1], path=preview)
    unapproved = Design(preview, approved=False, notes=notes, feedback=feedback)
    give_up(ctx, f"No version is approved, and max_rounds is {max_rounds}.", unapproved)
