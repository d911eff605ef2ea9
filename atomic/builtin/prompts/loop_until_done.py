"""The prompts of the built-in workflow `loop-until-done`."""

WORK = """\
<task>
{task}
</task>

<latest-check>
{feedback}
</latest-check>

<earlier-rounds>
{rounds}
</earlier-rounds>

The task is not done yet. Find the cause of what the check reports, and fix it. The files hold the earlier rounds' \
work. If an approach has already failed, take another.

Never get past the check by weakening it: do not delete, skip or loosen a test, or special-case its inputs. Do not \
push or merge. End with two or three sentences for the next round: what you changed, and what you ruled out."""

FAILED = """\
`{command}` exits with status {status}. Its output ends:

{output}"""

EVALUATE = """\
<task>
{task}
</task>

<previous-evaluation>
{before}
</previous-evaluation>

Decide whether this task is done, from the files as they are now. Run what can be run, and change nothing. Report:
- feedback: what is still missing or wrong, precisely enough to act on, or else the evidence that it is done.
- done: true only if you saw every part of it done. Ask for nothing that the task does not.
- progressed: whether it is closer to done than in the previous evaluation."""
