"""Split, work in parallel, and merge. The parts pass as files, so no prompt has to hold them all."""

from pathlib import Path
from typing import Annotated

import attrs

from atomic import Bounds, Context, workflow
from atomic.builtin.prompts.fan_out_and_synthesize import INVESTIGATE, SPLIT, SYNTHESIZE
from atomic.builtin.shared import READ_ONLY, artifacts, numbered, record, texts


# One part of the question, and the file with what its agent found.
@attrs.frozen
class Part:
    question: str
    findings: Path


# The workflow's result: the answer, and the parts that it was made from.
@attrs.frozen
class Synthesis:
    answer: str
    parts: list[Part]

    def __str__(self) -> str:
        evidence = numbered([f"{part.question}\n   {part.findings}" for part in self.parts])
        return f"{self.answer}\n\nEvidence:\n{evidence}"


@workflow
async def fan_out_and_synthesize(
    ctx: Context,
    prompt: Annotated[str, "The question"],
    max_parts: Annotated[int, "The most parts to split it into", Bounds(ge=1)] = 6,
    concurrency: Annotated[int, "How many parts to work on at once", Bounds(ge=1)] = 4,
) -> Synthesis:
    """Split a question, work on the parts in parallel, and merge them with evidence."""
    folder = await artifacts(ctx, "fan-out")
    schema = record(parts=texts(max_parts))
    split = await ctx.task("split", SPLIT.format(question=prompt, most=max_parts), schema=schema, tools=READ_ONLY)
    questions: list[str] = split.value["parts"]

    async def investigate(number: int) -> Part:
        part = Part(questions[number - 1], folder / f"part-{number}.md")
        task = INVESTIGATE.format(question=prompt, parts=numbered(questions), number=number)
        await ctx.task(f"part-{number}", task, tools=READ_ONLY, output=part.findings)
        return part

    parts = await ctx.map(investigate, range(1, len(questions) + 1), concurrency, fail_fast=False)
    task = SYNTHESIZE.format(question=prompt, parts=numbered(questions))
    merged = await ctx.task("synthesize", task, reads=[part.findings for part in parts], tools=READ_ONLY)
    return Synthesis(merged.text, parts)
