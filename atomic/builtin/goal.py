"""The worker never grades itself. Every criterion is reviewed afresh in every round, since new work can undo old."""

from typing import Annotated

import attrs

from atomic import Bounds, CheckFailed, Context, workflow
from atomic.builtin.prompts.goal import CRITERIA, FAILING, REVIEW, WORK
from atomic.builtin.shared import CHECKING, READ_ONLY, CheckCommand, give_up, numbered, record, texts

MOST_CRITERIA = 12
_VERDICT = record(evidence={"type": "string"}, met={"type": "boolean"})


# One acceptance criterion, and whether the reviewers have confirmed it.
@attrs.frozen
class Entry:
    criterion: str
    confirmed: bool = False
    evidence: list[str] = attrs.Factory(list)
    """From all the reviewers if it is confirmed, and otherwise from those who object."""


# The workflow's result: how each criterion stands after the last round.
@attrs.frozen
class Ledger:
    entries: list[Entry]
    rounds: int = 0

    def __str__(self) -> str:
        items = []
        for entry in self.entries:
            box = "[x]" if entry.confirmed else "[ ]"
            items.append("\n   - ".join([f"{box} {entry.criterion}", *entry.evidence]))
        return numbered(items)


@workflow
async def goal(
    ctx: Context,
    objective: Annotated[str, "What is to be true in the end"],
    criteria: Annotated[list[str] | None, "Acceptance criteria. Without them, an agent writes them first"] = None,
    reviewers: Annotated[int, "How many reviewers must confirm each criterion", Bounds(ge=1)] = 2,
    max_rounds: Annotated[int, "The most rounds of work", Bounds(ge=1)] = 5,
    check: CheckCommand = None,
) -> Ledger:
    """Keep a ledger of acceptance criteria, and work until independent reviewers confirm each."""
    if not criteria:
        task = CRITERIA.format(objective=objective)
        drafted = await ctx.task("criteria", task, schema=record(criteria=texts(MOST_CRITERIA)), tools=READ_ONLY)
        criteria = list(drafted.value["criteria"])
    fields = {f"criterion_{number}": criterion for number, criterion in enumerate(criteria, 1)}
    question = REVIEW.format(objective=objective, criteria=numbered(criteria))

    async def review(number: int) -> dict[str, dict[str, str]]:
        schema = record(**dict.fromkeys(fields, _VERDICT))
        answer = await ctx.task(f"review-{number + 1}", question, schema=schema, tools=CHECKING)
        return dict(answer.value)

    ledger = Ledger([Entry(criterion) for criterion in criteria])
    failure = ""
    for number in range(1, max_rounds + 1):
        try:
            await ctx.task(
                f"work-{number}", WORK.format(objective=objective, ledger=ledger) + failure, check=check or None
            )
        except CheckFailed as failed:  # Reviewers are not paid to find what the check already shows.
            failure = FAILING.format(failure=failed)
            ledger = Ledger([Entry(each.criterion, evidence=each.evidence) for each in ledger.entries], rounds=number)
            standing = f"`{check}` fails"
            ctx.log(f"Round {number}: {standing}.")
            continue
        failure = ""
        reviews = await ctx.map(review, range(reviewers))
        entries = []
        for field, criterion in fields.items():
            verdicts = [each[field] for each in reviews]
            against = [verdict for verdict in verdicts if not verdict["met"]]
            evidence = [verdict["evidence"] for verdict in against or verdicts]
            entries.append(Entry(criterion, confirmed=not against, evidence=evidence))
        ledger = Ledger(entries, rounds=number)
        confirmed = sum(entry.confirmed for entry in entries)
        ctx.log(f"Round {number}: {confirmed} of {len(entries)} criteria are confirmed.")
        if confirmed == len(entries):
            return ledger
        standing = f"Only {confirmed} of {len(entries)} criteria are confirmed"
    give_up(ctx, f"{standing}, and max_rounds is {max_rounds}.", ledger)
