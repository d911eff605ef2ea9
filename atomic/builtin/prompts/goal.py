"""The prompts of the built-in workflow `goal`."""

CRITERIA = """\
<objective>
{objective}
</objective>

Look at the project, and write the acceptance criteria for this objective. Do none of the work.

Each criterion states one outcome that a stranger could check by running a command or reading a file. Together they \
cover all that the objective asks for, and nothing more, except that what works today must still work. Say what must \
be true, and not how to build it. They cannot be changed later."""

WORK = """\
<objective>
{objective}
</objective>

<ledger>
{ledger}
</ledger>

Meet every criterion of this ledger. Those marked [x] are confirmed, and must stay true. Under the others is what \
reviewers found wrong, if they have looked yet. The files hold the work of earlier rounds.

Independent reviewers will check each criterion from the files alone, so only what is there counts. Check each \
yourself before you stop. Do not weaken a test to meet one, and do not push or merge."""

FAILING = """

The last round was not reviewed, because it left the project's check failing. {failure}"""

REVIEW = """\
<objective>
{objective}
</objective>

<criteria>
{criteria}
</criteria>

Someone has worked on this objective. Check each criterion yourself, against the files as they are now. Run what can \
be run, and change no file of the project: other reviewers are at work in it.

For each, give the evidence first: the command and its output, or the file and line. A criterion is met only if you \
saw it hold, in the sense that the objective intends. A stub, a skipped test or a comment does not meet one. If it is \
not met, or you could not check it, say exactly what is missing."""
