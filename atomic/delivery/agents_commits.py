"""Screens the commits that an agent has made by itself, so that committing first is no way past `ctx.git.commit`."""

import itertools
from collections.abc import Sequence

from atomic.delivery.checkout import Checkout
from atomic.delivery.screening import problems_in_commit
from atomic.journal.changes import FilesChanged


async def problems_in_agents_commits(
    checkout: Checkout, events: Sequence[FilesChanged], allow: Sequence[str]
) -> dict[str, str]:
    """Return the reason to refuse each path in the commits that these changes of agents have put at the branch's tip.

    Each commit is judged by itself, since a secret that a later one removes would still be pushed.
    """
    problems: dict[str, str] = {}
    for commit, *parents in await _commits_at_tip(checkout, events):
        if len(parents) > 1:  # What a merge brings is not the agent's work.
            continue
        found = await problems_in_commit(checkout, commit, parents, allow)
        for path, reason in found.items():
            problems[path] = f"{reason}, and must be taken out of commit {commit[:8]}, which an agent made"
    return problems


async def _commits_at_tip(checkout: Checkout, events: Sequence[FilesChanged]) -> list[list[str]]:
    """Return the unpushed commits of these changes that no other commit follows, each with its parents after it."""
    own_branch = await checkout.branch()
    # A switch, a pull or a rebase also reaches commits, but those are on other branches.
    elsewhere = ("--remotes", f"--exclude={own_branch}", "--exclude=atomic/*", "--branches")
    made: set[str] = set()
    for event in events:
        move = event.change.heads.get("")
        if move and move.after.commit and not event.shared:
            earlier = [move.before.commit] if move.before.commit else []
            options = ("--first-parent", "--ignore-missing")
            reached = await checkout("rev-list", *options, move.after.commit, "--not", *earlier, *elsewhere, "--")
            made.update(reached.split())
    if not made:
        return []
    listing = await checkout("rev-list", "--first-parent", "--parents", f"--max-count={len(made)}", "HEAD", "--")
    return list(itertools.takewhile(lambda ids: ids[0] in made, map(str.split, listing.splitlines())))
