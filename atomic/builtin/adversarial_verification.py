"""One conversation does the work. Fresh ones, which share none of its assumptions, try to refute it."""

import itertools
from typing import Annotated

import attrs

from atomic import Bounds, Context, workflow
from atomic.builtin.prompts.adversarial_verification import ANGLES, REFUTE, REPAIR, WORK
from atomic.builtin.shared import CHECKING, artifacts, give_up, numbered


# One verifier's judgement of whether the result holds.
@attrs.frozen
class Verdict:
    evidence: str
    holds: bool


# The workflow's result: the work after its last repair.
@attrs.frozen
class Verified:
    result: str
    repairs: int
    objections: list[str]
    """Those that still stand."""

    def __str__(self) -> str:
        if not self.objections:
            return self.result
        return f"{self.result}\n\nObjections that stand:\n{numbered(self.objections)}"


@workflow
async def adversarial_verification(
    ctx: Context,
    prompt: Annotated[str, "The task"],
    verifiers: Annotated[int, "How many agents try to refute each result", Bounds(ge=1)] = 3,
    max_repairs: Annotated[int, "How often a refuted result is repaired", Bounds(ge=0)] = 2,
) -> Verified:
    """Do a task, have fresh verifiers try to refute the result, and repair it within a bound."""
    claim = await artifacts(ctx, "verification") / "result.md"
    angles = list(enumerate(itertools.islice(itertools.cycle(ANGLES), verifiers), 1))

    async def verify(numbered_angle: tuple[int, str]) -> Verdict:
        number, angle = numbered_angle
        task = REFUTE.format(task=prompt, angle=angle)
        answer = await ctx.task(f"verify-{number}", task, schema=Verdict, reads=[claim], tools=CHECKING)
        return answer.value

    async with ctx.stage("work", output=claim) as worker:
        instruction = WORK.format(task=prompt)
        for repairs in range(max_repairs + 1):
            result = await worker.prompt(instruction)
            verdicts = await ctx.map(verify, angles)
            objections = [verdict.evidence for verdict in verdicts if not verdict.holds]
            verified = Verified(result.text, repairs, objections)
            if not objections:
                return verified
            instruction = REPAIR.format(objections=numbered(objections))
    give_up(ctx, f"The result is still refuted, and max_repairs is {max_repairs}.", verified)
