"""The prompts of the built-in workflow `adversarial-verification`."""

WORK = """\
<task>
{task}
</task>

Do this task. Independent verifiers will then try to prove you wrong. They see the files and your last message, and \
nothing else, so state there the whole result, and how each claim in it can be checked. Do not push or merge."""

ANGLES = (
    "Correctness: check each claim against its source, and run whatever can be run.",
    "Completeness: go through the task word by word, and find what was asked for and not delivered.",
    "Edges: try the inputs and conditions that its author is least likely to have tried, and look for what it broke.",
)

REFUTE = """\
<task>
{task}
</task>

That file is someone's account of their result for this task. Try to refute it. Take nothing in it on trust.

Your angle is this. {angle}

Change no file of the project: other verifiers are at work in it. Give your evidence first. The result fails only on \
a fault that you can show, with the command and its output or the file and line, so that its author can reproduce \
it. A doubt or a preference is no fault. If you found none, say what you tried, and that the result holds."""

REPAIR = """\
Verifiers refuted your result:

{objections}

Reproduce each objection, and fix its cause. If one is mistaken, show why. New verifiers will see only your next last \
message, so state the whole result again."""
