"""Pushes a run's commits to a branch of its own, and nobody else's."""

import contextlib
from collections.abc import Iterable

import attrs

from atomic.actors.journal_writer import in_thread, read_state
from atomic.delivery.checkout import Checkout
from atomic.delivery.hooks import Hooks
from atomic.delivery.screening import as_lines, problems_in_commit
from atomic.delivery.steps import DeliverySteps
from atomic.forge.client import Forge
from atomic.forge.remote import Remote, open_remote
from atomic.forge.values import PushRefused
from atomic.values.errors import InvalidInput, StepFailed, WorkflowRunStorageError
from atomic.values.questions import Question
from atomic.values.secrets import fit_to_publish, likely_secrets

_MOST_NAMED = 20
_FIELDS = "%H%x1f%P%x1f%ct%x1f%(trailers:key=Atomic-Run,valueonly,separator=%x20)%x1f%h %s (%an)%x1f%B"


@attrs.frozen
class _Unpublished:
    id: str
    parents: list[str]
    committed_at: int
    runs: list[str]
    """Those that its trailers name."""
    summary: str
    message: str


@attrs.frozen
class Pusher:
    """Publishes the head of one checkout, for the step that is at work."""

    _steps: DeliverySteps
    _forge: Forge
    _checkout: Checkout

    async def push(self, branch: str, base: str, *, may_create: bool) -> str | None:
        """Push the head to `branch`, unless it is there already, and return its id.

        Return `None` if the forge has no such branch, and it may not be created.
        """
        checkout, steps = self._checkout, self._steps
        head = await checkout.commit_id("HEAD")
        if not head:
            raise StepFailed(f"{checkout.root} has no commit to push.", "nothing_to_push")
        async with open_remote(self._forge, checkout.repository, steps.processes, steps.parts.services.clock) as remote:
            while True:  # The branch can move, or be deleted, between the look and the push.
                tips = await remote.branches()
                tip = tips.get(branch, "")
                if tip == head:
                    break
                if not tip and not may_create:
                    return None
                await self._require_publishable(remote, tips, head, branch, base)
                hooks = await Hooks.of(steps, checkout)
                update = f"HEAD {head} refs/heads/{branch} {tip or '0' * len(head)}\n"
                await hooks.run("pre-push", "origin", remote.url, input=update)
                if await remote.push(head, branch, tip):
                    break
        await self._note_tip(branch, head)
        return head

    async def _require_publishable(
        self, remote: Remote, tips: dict[str, str], head: str, branch: str, base: str
    ) -> None:
        """Raise unless `head` may go to `branch`. `tips` has the commit of each of the forge's branches."""
        checkout = self._checkout
        if base not in tips:
            raise InvalidInput(f"{remote.url} has no branch {base!r} for the pull request to go into.")
        unknown = [name for name in (base, branch) if name in tips and not await checkout.commit_id(tips[name])]
        if unknown:
            await remote.fetch(unknown, known=head)
        if branch in tips:
            await self._require_contained(head, branch, tips[branch])
        elif await checkout.contains(tips[base], head):
            problem = f"{checkout.root} has no commit that {base} lacks. Commit the work with ctx.git.commit first."
            raise StepFailed(problem, "nothing_to_push")
        # What a branch had when it was last fetched is no private work of the user's. But an agent can write that
        # record, so only the forge's own word spares a commit the screening.
        await self._refuse_foreign_commits(await self._commits(head, tips.values(), "--remotes=origin"))
        await self._screen(await self._commits(head, tips.values()))

    async def _note_tip(self, branch: str, commit: str) -> None:
        await self._checkout("update-ref", f"refs/remotes/origin/{branch}", commit)

    async def _require_contained(self, head: str, branch: str, tip: str) -> None:
        if await self._checkout.contains(head, tip):
            return
        await self._note_tip(branch, tip)
        lacking = await self._checkout("log", f"-{_MOST_NAMED}", "--format=  %h %s (%an)", tip, "--not", head, "--")
        raise PushRefused(
            f"Nothing was pushed, because {branch} has commits that the run's folder lacks:\n{lacking}\n"
            f"Merge origin/{branch} into {self._checkout.root} first.",
            "branch_moved",
        )

    async def _commits(self, head: str, tips: Iterable[str], *other_refs: str) -> list[_Unpublished]:
        """Return the commits of `head` that none of these tips and refs has, newest first."""
        excluded = "".join(f"^{tip}\n" for tip in tips)
        words = (f"--format={_FIELDS}", "--ignore-missing", "--stdin", head, "--not", *other_refs, "--")
        rows = (row.split("\x1f", 5) for row in await self._checkout.rows("log", *words, input=excluded))
        return [
            _Unpublished(commit, parents.split(), int(time), runs.split(), fit_to_publish(summary), message)
            for commit, parents, time, runs, summary, message in rows
        ]

    async def _screen(self, commits: list[_Unpublished]) -> None:
        """Raise `PushRefused` if a commit holds what `ctx.git.commit` refuses, even if a later one removes it."""
        allow = self._steps.allowed
        problems: dict[str, str] = {}
        for commit in commits:
            found = await problems_in_commit(self._checkout, commit.id, commit.parents, allow)
            problems |= {path: f"{reason}, in commit {commit.id[:8]}" for path, reason in found.items()}
            if likely_secrets(commit.message):
                problems[commit.id[:8]] = "has what looks like a secret in its message"
        if problems:
            raise PushRefused(
                f"Nothing was pushed from {self._checkout.root}:\n{as_lines(problems)}\n"
                "Rewrite those commits without them, and resume the run. Mark each new commit as the run's, with: "
                f"git commit --trailer 'Atomic-Run: {self._steps.run_id}'\n"
                "To publish files as they are, list them in `allow` of ctx.git.pull_request.",
                "refused_content",
            )

    async def _refuse_foreign_commits(self, commits: list[_Unpublished]) -> None:
        """Raise `PushRefused` unless the run made all of these commits.

        A commit is the run's if its trailer says so, or if one of its steps made it in one of its own worktrees.
        In the user's checkout, the user may have committed while that step was at work, so a person is asked.
        """
        run_ids, began = await in_thread(self._lineage)
        unmarked = [each for each in commits if run_ids.isdisjoint(each.runs)]
        if not unmarked:
            return
        in_worktrees, in_checkout = await self._gained_by_steps()
        gained = in_worktrees | in_checkout
        foreign = [each for each in unmarked if each.id not in gained or each.committed_at < int(began)]
        doubtful = [each for each in unmarked if each.id in in_checkout]
        if doubtful and not foreign:
            message = "These commits were made while the run's commands were at work, and may be yours. Publish them?"
            question = Question("confirm", message, details=_listed(doubtful))
            if await self._steps.ask("publish commits", question) is not True:
                foreign = doubtful
        if foreign:
            raise PushRefused(
                f"Nothing was pushed, because it would publish commits that the run did not make:\n{_listed(foreign)}\n"
                "If they may be published, push them to any branch of origin, and resume the run.",
                "foreign_commits",
            )

    def _lineage(self) -> tuple[set[str], float]:
        """Return the ids of the run and of those that it was forked from, and the time at which the first began."""
        recorder = self._steps.parts.recorder
        created = recorder.state.created
        run_ids = {created.run_id}
        with contextlib.suppress(WorkflowRunStorageError):  # A source may have been deleted.
            while created.forked_from:
                run_ids.add(created.forked_from)
                created = read_state(recorder.log.store, created.forked_from).created
        return run_ids, created.at

    async def _gained_by_steps(self) -> tuple[set[str], set[str]]:
        """Return the commits that heads gained while a step was at work: in the run's worktrees, and elsewhere."""
        files = self._steps.parts.recorder.state.files
        in_worktrees: set[str] = set()
        in_checkout: set[str] = set()
        for event in list(files.changes):
            move = event.change.heads.get("")
            if event.steps and move and move.after.commit:
                before = [f"^{move.before.commit}"] if move.before.commit else []
                words = ("--first-parent", "--ignore-missing", move.after.commit, *before, "--")
                gained = in_worktrees if files.worktree_named(event.folder) else in_checkout
                gained.update((await self._checkout("rev-list", *words)).split())
        return in_worktrees, in_checkout


def _listed(commits: list[_Unpublished]) -> str:
    lines = [f"  {each.summary}" for each in commits[:_MOST_NAMED]]
    if len(commits) > _MOST_NAMED:
        lines.append(f"  and {len(commits) - _MOST_NAMED} more")
    return "\n".join(lines)
