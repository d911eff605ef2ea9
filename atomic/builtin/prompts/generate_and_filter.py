"""The prompts of the built-in workflow `generate-and-filter`."""

RUBRIC = "It meets the brief, is specific enough to act on, and is worth its cost and its risks."

LEANINGS = (
    "the simple and the proven",
    "the ambitious and the unexpected",
    "what the people affected would ask for",
    "questioning an assumption that the brief takes for granted",
)

GENERATE = """\
<brief>
{brief}
</brief>

Propose up to {most} candidates that differ in substance, and not only in wording. Others are doing the same, so lean \
towards {leaning}. Each will be judged alone and must be complete in itself, without praise for itself. The rubric:

{rubric}"""

DEDUPLICATE = """\
{candidates}

List the number of each candidate that repeats an earlier one: choosing either would lead to the same thing being \
done. Candidates that only share a theme are not repeats. Do not judge their quality. The list may be empty."""

SCORE = """\
<brief>
{brief}
</brief>

<rubric>
{rubric}
</rubric>

<candidate>
{candidate}
</candidate>

Score this candidate by the rubric alone. Check any fact that it rests on, and give no credit for length or \
confidence. Give your reason first, with its main weakness, and then a score: 0 to 3 if it fails the rubric, 4 or 5 if \
it needs rework, 6 to 8 if it could be used as it is, and 9 or 10 if you cannot see how to improve it."""
