"""Generate widely, then narrow. Each candidate is scored alone, so that its place in a list cannot help it."""

import functools
import itertools
from typing import Annotated

import attrs

from atomic import Bounds, Context, workflow
from atomic.builtin.prompts.generate_and_filter import DEDUPLICATE, GENERATE, LEANINGS, RUBRIC, SCORE
from atomic.builtin.shared import READ_ONLY, give_up, no_tools, numbered, record, texts

_SCORE = record(reason={"type": "string"}, score={"type": "integer", "minimum": 0, "maximum": 10})


# One generated candidate, with its score out of 10 and the reason for that score.
@attrs.frozen
class Candidate:
    text: str
    score: int
    reason: str


# The workflow's result: the candidates that were kept, and those that were not.
@attrs.frozen
class Shortlist:
    kept: list[Candidate]
    rejected: list[Candidate]
    duplicates: int

    def __str__(self) -> str:
        kept = numbered([f"{each.text}\n   {each.score}/10: {each.reason}" for each in self.kept])
        return f"{kept}\n\nRejected: {len(self.rejected)}. Duplicates: {self.duplicates}.".lstrip()


@workflow
async def generate_and_filter(
    ctx: Context,
    prompt: Annotated[str, "What to generate candidates for"],
    rubric: Annotated[str, "What makes a candidate good"] = RUBRIC,
    generators: Annotated[int, "How many agents generate", Bounds(ge=1)] = 3,
    each: Annotated[int, "The most candidates from each", Bounds(ge=1)] = 4,
    keep: Annotated[int, "The most candidates to keep", Bounds(ge=1)] = 3,
    min_score: Annotated[int, "The lowest score to keep, out of 10"] = 6,
) -> Shortlist:
    """Generate candidates, remove duplicates, and score the rest against a rubric."""

    async def generate(number: int) -> list[str]:
        task = GENERATE.format(brief=prompt, rubric=rubric, most=each, leaning=LEANINGS[number % len(LEANINGS)])
        made = await ctx.task(f"generate-{number + 1}", task, schema=record(candidates=texts(each)), tools=READ_ONLY)
        return list(made.value["candidates"])

    async def score(number: int, text: str) -> Candidate:
        task = SCORE.format(brief=prompt, rubric=rubric, candidate=text)
        scored = await ctx.task(f"score-{number}", task, schema=_SCORE, tools=READ_ONLY)
        return Candidate(text, **scored.value)

    batches = await ctx.map(generate, range(generators))
    generated = list(itertools.chain.from_iterable(batches))
    distinct = await _without_duplicates(ctx, generated)
    scored = await ctx.parallel(functools.partial(score, *pair) for pair in enumerate(distinct, 1))
    ranked = sorted(scored, key=lambda candidate: -candidate.score)
    kept = [candidate for candidate in ranked if candidate.score >= min_score][:keep]
    shortlist = Shortlist(kept, rejected=ranked[len(kept) :], duplicates=len(generated) - len(distinct))
    if not kept:
        give_up(ctx, f"The best candidate scored {ranked[0].score}, and min_score is {min_score}.", shortlist)
    return shortlist


async def _without_duplicates(ctx: Context, candidates: list[str]) -> list[str]:
    """Return the first candidate of each kind. Code finds repeated words, and then a model finds repeated ideas."""
    firsts: dict[str, str] = {}
    for text in candidates:
        firsts.setdefault(" ".join(text.casefold().split()), text)
    distinct = list(firsts.values())
    if len(distinct) == 1:
        return distinct
    schema = record(repeats={"type": "array", "items": {"type": "integer", "minimum": 2, "maximum": len(distinct)}})
    task = DEDUPLICATE.format(candidates=numbered(distinct))
    found = await ctx.task("deduplicate", task, schema=schema, tools=no_tools(ctx))
    return [text for number, text in enumerate(distinct, 1) if number not in found.value["repeats"]]
