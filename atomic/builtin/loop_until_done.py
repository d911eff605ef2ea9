"""A loop that ends on evidence. Each round has a fresh agent, which gets notes and not a long conversation."""

import re
from typing import Annotated

import attrs

from atomic import Bounds, CheckFailed, Context, ShellResult, workflow
from atomic.builtin.prompts.loop_until_done import EVALUATE, FAILED, WORK
from atomic.builtin.shared import CHECKING, give_up, numbered

_OUTPUT_TAIL_CHARACTERS = 8000
_COMPARED_CHARACTERS = 4000
"""Of each stream. A check keeps only the end of a long one, so its first lines are no sign of progress."""
_VOLATILE = re.compile(r"\d[\d.]*\s?(?:[mµn]?s|sec|seconds)\b|\d\d:\d\d:\d\d[\d.,]*|0x[0-9a-f]+|/tmp/\S+")
"""Durations, times, addresses and temporary paths, which differ between two runs that fail in the same way."""


# The checker's judgement of one round.
@attrs.frozen
class Check:
    feedback: str
    done: bool
    progressed: bool


# The workflow's result: whether the task is done, and what each round did.
@attrs.frozen
class Progress:
    done: bool
    rounds: list[str]
    """What the agent of each round reported."""
    feedback: str
    """From the last check."""

    def __str__(self) -> str:
        return f"{numbered(self.rounds)}\n\n{self.feedback}".strip()


@workflow
async def loop_until_done(
    ctx: Context,
    prompt: Annotated[str, "The task"],
    command: Annotated[str | None, "A shell command that passes when it is done. Without one, an agent decides"] = None,
    max_rounds: Annotated[int, "The most rounds of work", Bounds(ge=1)] = 8,
    patience: Annotated[int, "How many rounds in a row may make no progress", Bounds(ge=1)] = 2,
    sandbox: Annotated[bool, "Whether the command, which runs what the agent wrote, is confined"] = True,
) -> Progress:
    """Work until a command passes or an evaluator is satisfied. Stop when there is no progress."""
    rounds: list[str] = []
    seen: set[str] = set()

    def judge(ran: ShellResult | CheckFailed) -> Check:
        if ran.exit_code == 0:
            return Check(f"`{command}` passes.", done=True, progressed=True)
        output = ran.stdout[-_OUTPUT_TAIL_CHARACTERS:] + ran.stderr[-_OUTPUT_TAIL_CHARACTERS:]
        feedback = FAILED.format(command=command, status=ran.exit_code, output=output.strip())
        ends = (_VOLATILE.sub("", stream)[-_COMPARED_CHARACTERS:] for stream in (ran.stdout, ran.stderr))
        failure = " ".join([str(ran.exit_code), *ends])
        new = failure not in seen
        seen.add(failure)
        return Check(feedback, done=False, progressed=new)

    async def check(before: Check | None) -> Check:
        if command:
            return judge(await ctx.shell("check", command, check=False, sandbox=sandbox))
        task = EVALUATE.format(task=prompt, before=before.feedback if before else "Nothing yet.")
        return (await ctx.task("evaluate", task, schema=Check, tools=CHECKING)).value

    async def work(name: str, task: str, before: Check) -> tuple[str, Check]:
        """Return a fresh agent's report, and how things then stand."""
        if not (command and sandbox):  # A stage's own check is always confined as its agent is.
            return (await ctx.task(name, task)).text, await check(before)
        try:
            worked = await ctx.task(name, task, check=command, rounds=1)
        except CheckFailed as failed:
            return failed.answer, judge(failed)
        return worked.text, judge(ShellResult(0, "", ""))

    last = await check(None)
    stalled = 0
    while not last.done:
        so_far = Progress(done=False, rounds=rounds, feedback=last.feedback)
        if stalled == patience:
            give_up(ctx, f"It makes no progress, and patience is {patience}.", so_far)
        if len(rounds) == max_rounds:
            give_up(ctx, f"It is not done, and max_rounds is {max_rounds}.", so_far)
        task = WORK.format(task=prompt, feedback=last.feedback, rounds=numbered(rounds) or "None.")
        report, last = await work(f"work-{len(rounds) + 1}", task, last)
        rounds.append(report)
        stalled = 0 if last.progressed else stalled + 1
    return Progress(done=True, rounds=rounds, feedback=last.feedback)
