"""The prompts of the built-in workflow `tournament`."""

CRITERIA = "First that it is correct and complete, then that tests show it, then that it is simple."

ATTEMPT = """\
<task>
{task}
</task>

Do this task in your folder, a git worktree of your own. Others are attempting it elsewhere, and judges will compare \
the diffs alone, by this: {criteria}

Run the tests, and leave no scratch files: all that you change is committed for you. Do not push, merge or \
switch branches. End with a few sentences on what you did and how you checked it."""

JUDGE = """\
<task>
{task}
</task>

Those two diffs are rival attempts at this task, the first and the second in the order listed. Neither is applied to \
your folder, which you can read for context. Decide which is better, by this: {criteria}

Read both to the end, and trace what the code really does. Order, length and what comments claim count for nothing. \
Give your reason first, naming the difference that decides it."""
