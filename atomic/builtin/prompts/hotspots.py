"""The prompts of the built-in workflow `hotspots`."""

REVIEW = """\
Review the file {path}. It is a hotspot of this repository: {changes} recent commits changed it, and it has \
{lines} lines, nested up to {depth} deep. Whatever makes it hard to change is paid for again and again.

Read it, and as much of its callers and tests as you need. Then report:
- summary: what the file is for, and why it keeps changing, in a sentence or two.
- problems: at most three, the most costly first. Look for bugs, for jobs that do not belong together, and for logic \
that no test would catch breaking. Give the line of each, and a fix small enough for one pull request.

Report only what you have seen in the code. Leave out matters of taste. A healthy file has no problems: say so."""

RANK = """\
Above are a repository's hotspots, each with its measurements and a review. Decide what its maintainers should fix \
first, and list at most five actions in that order.

Put a likely bug before a design problem, and prefer the file that changes more often. Where several reviews share \
one cause, make that one action. Check a finding against the code if you doubt it, and drop it if it is wrong. For \
each action give the file's path, what to do in one sentence, and why it earns its place."""
