"""The prompts of the built-in workflow `ralph`."""

EARLIER = """\
<earlier-findings>
These were found in earlier rounds, and have been worked on since. None of them may come back.
{findings}
</earlier-findings>

"""

_CONTEXT = """\
<task>
{task}
</task>

{earlier}<open-findings>
{findings}
</open-findings>

"""

RESEARCH = f"""{_CONTEXT}\
Find out what someone must know to plan this task. If reviewers have open findings, the folder already holds an \
attempt, which is in that diff if any of it was committed: look for the cause of each.

Report the code that is involved and how it works today, the conventions to follow, what could break, and the \
commands that build and test it. Cite files and lines. Propose no design. Your last message is all that the planner \
gets."""

PLAN = f"""{_CONTEXT}\
From that research, plan the smallest change that completes the task and settles every open finding. List the steps \
in order, each with its files and the test that will show it works. Where the task leaves a choice, make it and say \
why. Your last message is all that the implementer gets."""

IMPLEMENT = f"""{_CONTEXT}\
Carry out that plan in your folder, a git worktree. Where the code proves the plan wrong, follow the task. Write the \
tests and run them. Leave no scratch files: all that you change is committed for you. Do not push, merge or \
switch branches.

Your last message becomes the commit message: a short imperative subject, a blank line, then why, and what you ran."""

REFUSED = "The work could not be committed, because {path} {reason}. Remove that, or have git ignore it."

UNCHANGED = "The last round changed no file."

ANGLES = {
    "behaviour": "Does it do all that the task asks, and break nothing else? Run it, and try its edges.",
    "tests": "Do the tests pass, and would they fail if the change were wrong? Was any test weakened?",
}

REVIEW = """\
<task>
{task}
</task>

{earlier}That diff is a change for this task, and is applied in your folder. Review it from this angle. {angle}

Change no file. List only the findings that should stop a merge, each with its file and line, and how you know. \
Approve if there are none."""

DESCRIBE = """\
<task>
{task}
</task>

Write the pull request description for that diff, in Markdown, and nothing else. Start with a title. Then say why the \
change is needed, what it does, how it was tested, and where a reviewer should look hardest. Describe the final \
change and not its history. Claim no test run that the last commit message, above, does not report."""
