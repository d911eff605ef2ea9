"""Measure in parallel tool nodes, review in parallel stages, and rank in a last one."""

from pathlib import Path
from typing import Annotated

import attrs

from atomic import Bounds, Context, workflow
from atomic.builtin.hotspot_measures import Hotspot, Review, hottest, measure, read_history
from atomic.builtin.hotspot_report import NO_MODEL, Priority, Report
from atomic.builtin.prompts.hotspots import RANK, REVIEW
from atomic.builtin.shared import READ_ONLY

BRANCHES = 4


# A model's choice of what to do first.
@attrs.frozen
class Ranking:
    priorities: list[Priority]


@workflow
async def hotspots(
    ctx: Context,
    path: Annotated[Path | None, "Look only in this folder, and not in the whole repository"] = None,
    top: Annotated[int, "How many files to report", Bounds(ge=1)] = 10,
    commits: Annotated[int, "How many of the latest commits to read", Bounds(ge=1)] = 1000,
    review: Annotated[bool, "Whether agents review the files, if there is a model"] = True,
) -> Report:
    """Find the files that change most and are most complex, and what to fix first."""
    history = await ctx.tool("history", read_history, ctx.cwd, path, commits)

    async def measure_share(share: int) -> list[Hotspot]:
        return await ctx.tool(f"measure-{share + 1}", measure, history.root, history.files[share::BRANCHES])

    shares = await ctx.map(measure_share, range(min(BRANCHES, len(history.files))))
    spots = hottest([spot for share in shares for spot in share], top)
    report = Report(
        repository=history.root,
        commits=history.commits,
        since=history.since,
        shallow=history.shallow,
        files=history.total,
        hotspots=spots,
    )
    if not (spots and review):
        return report
    if not (ctx.models or ctx.agent):
        return attrs.evolve(report, notes=[NO_MODEL])

    async def reviewed(spot: Hotspot) -> Review:
        prompt = REVIEW.format(**attrs.asdict(spot))
        answer = await ctx.task(f"review {spot.path}", prompt, schema=Review, tools=READ_ONLY, cwd=history.root)
        return answer.value

    outcomes = list(zip(spots, await ctx.map(reviewed, spots, failure_mode="return"), strict=True))
    spots = [attrs.evolve(spot, review=outcome.value) for spot, outcome in outcomes]
    notes = [f"{spot.path} was not reviewed: {outcome.error}" for spot, outcome in outcomes if not outcome.ok]
    report = attrs.evolve(report, hotspots=spots, notes=notes)
    if not any(spot.review and spot.review.problems for spot in spots):
        return report
    ranking = await ctx.task("rank", RANK, schema=Ranking, previous=spots, tools=READ_ONLY, cwd=history.root)
    return attrs.evolve(report, priorities=ranking.value.priorities)
