"""The rule for going on with a run: it needs its branch and its changes, and a missing worktree is made again."""

import contextlib
import shlex
from pathlib import Path

import msgspec

from atomic.actors.file_changes import record_cut_off_calls
from atomic.actors.journal_writer import RunLog, in_thread
from atomic.agent.services import Services
from atomic.control.files.history import History, history_of
from atomic.journal.changes import CHECKOUT, CheckpointTaken, FilesChanged
from atomic.journal.events import RunFact, Warned
from atomic.journal.file_events import FilesPolicy, LossAccepted, WorktreeOpened
from atomic.journal.folders import PROJECT, Folders
from atomic.journal.state import RunState
from atomic.values.errors import FilesConflict, WorkflowRunNotResumableError
from atomic.workspace import remaking
from atomic.workspace.checkpoint_store import load_checkpoint
from atomic.workspace.patches import listed
from atomic.workspace.rebuilding import moves_of
from atomic.workspace.repository import Repository
from atomic.workspace.restoring import Loss, find_loss, restore
from atomic.workspace.worktrees import Git, GitFailed


async def record_own_cut_off_calls(log: RunLog, services: Services) -> None:
    """Record what the calls did that a kill cut off, if that was on this host.

    Another host can learn nothing of them, and may yet refuse the run. It leaves them to the host that can.
    """
    cut_off = log.state.files.cut_off.values()
    if cut_off and all([await _is_here(taken) for taken in cut_off]):
        await record_cut_off_calls(log, services)


async def _is_here(taken: CheckpointTaken) -> bool:
    return await in_thread(load_checkpoint, taken.checkpoint or "") is not None


class ResumeFiles:
    """A run's folders on this host, as it is about to go on there. It records nothing itself.

    Attributes:
        folders: Where they are to be. `prepare` updates this for the worktrees that it makes.
        facts: What the journal must record if the run does go on.
    """

    def __init__(self, state: RunState, history: History, services: Services, folders: Folders, command: str) -> None:
        self._state = state
        self._history = history
        self._services = services
        self._command = command
        self.folders = folders
        self.facts: list[RunFact] = []

    @classmethod
    async def of(
        cls, log: RunLog, services: Services, folders: Folders | None = None, *, cwd: Path | None = None
    ) -> "ResumeFiles":
        """Read a run's changes. `folders` is where it is moving to, and `cwd` the folder that was asked for."""
        state = log.state
        command = f"atomic resume {state.run_id[:8]}"
        if cwd:
            command += f" --cwd {shlex.quote(str(cwd))}"
        history = await history_of(log.store, services.processes, state)
        return cls(state, history, services, folders or state.folders, command)

    async def are_ready(self) -> bool:
        """Return whether the run can go on with its folders as they are. This changes nothing."""
        trees = [tree for tree in self._state.files.worktrees.values() if not tree.removed]
        if not all(map(remaking.is_up_to_date, trees)):
            return False
        try:
            for name in dict.fromkeys([CHECKOUT, *(tree.name for tree in trees), *self._other_repositories()]):
                await self._require(name, "check")
        except WorkflowRunNotResumableError:
            return False
        return True

    async def prepare(self, policy: FilesPolicy) -> None:
        """Make the missing worktrees again, and apply the policy to each folder.

        Raises `WorkflowRunNotResumableError`, which names the branch or the files, if the run cannot go on.
        """
        trees = self._state.files.worktrees.values()
        if not self._state.files.worktree_named(CHECKOUT):
            await self._require(CHECKOUT, policy)
        for tree in trees:  # In the order of their making, since one may begin at another's commit.
            if not tree.removed or await self._lacks_commits_of(tree):
                await self._find_or_remake(tree, policy)
                await self._require(tree.name, policy)
        for name in self._other_repositories():
            await self._require(name, policy)

    def _other_repositories(self) -> list[str]:
        """Return the other repositories that the run has changed. One that is gone may have been a scratch clone."""
        named_by_path = (name for name in self._history.folders() if name not in self.folders.paths)
        return [name for name in named_by_path if (Path(name) / ".git").exists()]

    # Branches and changes.

    async def _require(self, name: str, policy: FilesPolicy) -> None:
        events = self._needed_changes(name)
        if not events:
            return
        folder = Path(self.folders.paths.get(name, name))
        repository = Repository.around(folder)
        if repository is None:
            if policy == "keep":
                return
            raise self._refusal(f"had made changes in a git repository, and {folder} is in none.", can_restore=False)
        git = Git(self._services.processes, repository.root, run_hooks=False)
        # A worktree has moved with all its changes, and the checkout with none.
        elsewhere = name == CHECKOUT and await self._has_left_checkout()
        if policy in ("restore", "restore with shared"):
            try:
                await restore(git, events, self._history.read, elsewhere=elsewhere, with_shared=policy != "restore")
            except (FilesConflict, GitFailed) as error:
                raise self._refusal(f"cannot get its changes back. {error}", can_restore=False) from None
        loss = await find_loss(git, events, self._history.read, elsewhere=elsewhere)
        if loss and policy == "keep":
            head = loss.found if loss.on_other_branch or loss.commits else None
            self.facts.append(LossAccepted(self._state.updated_at, name, tuple(loss.files), head))
        elif loss:
            raise self._refusal(_describe(loss, repository.root), can_restore=policy == "check")

    async def _has_left_checkout(self) -> bool:
        """Return whether the run is coming to another checkout, which on another host may have the same path."""
        state = self._state
        if state.files.worktree_named(CHECKOUT):
            return False
        if self.folders.paths[PROJECT] != state.folders.paths[PROJECT]:
            return True
        taken = state.files.checkpoints.get(CHECKOUT)
        return bool(taken and not await _is_here(taken))

    def _needed_changes(self, name: str) -> list[FilesChanged]:
        """Return what the run's steps changed in a folder under git, without what someone has chosen to go without."""
        events = list(self._history.events)
        files = self._state.files
        for changes_before, accepted in files.accepted_losses:
            if accepted.folder == name:
                end = len(events) - (len(files.changes) - changes_before)
                events[:end] = [_without(event, accepted) for event in events[:end]]
        return [event for event in events if event.folder == name and event.steps and event.head]

    def _refusal(self, problem: str, *, can_restore: bool) -> WorkflowRunNotResumableError:
        lines = [f"Run {self._state.run_id[:8]} {problem}"]
        if can_restore:
            lines.append(f"Get its branch and its changes back with: {self._command} --restore-files")
        lines.append(f"To go on with the files as they are: {self._command} --keep-files")
        return WorkflowRunNotResumableError("\n".join(lines), self._state.run_id)

    # Worktrees.

    def _repo_of(self, tree: WorktreeOpened) -> str | None:
        """Return where the folder that a worktree was made from is now, if the journal names it."""
        repo: str | None = self._state.folders.carry(tree.repo, self.folders)
        return repo

    def _source_of(self, tree: WorktreeOpened) -> Git:
        return Git(self._services.processes, Path(self._repo_of(tree) or self.folders.paths[PROJECT]), run_hooks=False)

    async def _lacks_commits_of(self, tree: WorktreeOpened) -> bool:
        """Return whether the run has come to a clone without the commits of a worktree, whose branch it may yet use."""
        moves = list(moves_of([event for event in self._history.events if event.folder == tree.name], ""))
        last_commit = moves[-1].after.commit if moves else None
        return bool(
            last_commit and (await self._source_of(tree).attempt("cat-file", "-e", "--", last_commit)).exit_code
        )

    async def _find_or_remake(self, recorded: WorktreeOpened, policy: FilesPolicy) -> None:
        state = self._state
        tree = msgspec.structs.replace(recorded, repo=self._repo_of(recorded), removed=False)
        source = self._source_of(recorded)
        await remaking.reconnect(source, tree)
        if not remaking.is_up_to_date(tree):
            try:
                tree = await self._remake(source, tree)
            except (FilesConflict, GitFailed) as error:
                if policy != "keep":
                    problem = f"needs its worktree {tree.path}, which cannot be made again. {error}"
                    raise self._refusal(problem, can_restore=False) from None
                with contextlib.suppress(GitFailed):  # Then the steps that use it will fail.
                    bare = remaking.new_copy(tree)
                    await remaking.remake_bare(source, bare, self._services.hidden)
                    tree = bare
        if tree.copy != recorded.copy:
            self.facts.append(CheckpointTaken(state.updated_at, tree.name, None))
        if tree != recorded:
            self.facts.append(msgspec.structs.replace(tree, at=state.updated_at))
            moved = self.folders.paths[tree.name].replace(recorded.path, tree.path, 1)
            self.folders = self.folders.with_paths({tree.name: moved})

    async def _remake(self, source: Git, recorded: WorktreeOpened) -> WorktreeOpened:
        if recorded.base is None:
            raise GitFailed("The journal does not have its files.")
        events = [event for event in self._history.events if event.folder == recorded.name]
        outdated = remaking.outdated_copies(await source.repository(), recorded)
        tree = remaking.new_copy(recorded)
        await remaking.remake(source, tree, events, self._history.read, outdated=outdated, hidden=self._services.hidden)
        for path in outdated:
            if reason := await remaking.discard(Git(source.processes, path), events, Path(tree.path)):
                text = f"The run went on elsewhere, so {path} is out of date. It is kept, because {reason}."
                self.facts.append(Warned(self._state.updated_at, "worktree", text, subject=str(path)))
        return tree


def _without(event: FilesChanged, accepted: LossAccepted) -> FilesChanged:
    """Return a change without the files, and the branch and commits, that its run has gone on without."""
    if event.folder != accepted.folder:
        return event
    files = {path: edit for path, edit in event.change.files.items() if path not in accepted.files}
    change = msgspec.structs.replace(event.change, files=files, heads={} if accepted.head else event.change.heads)
    return msgspec.structs.replace(event, change=change, head=accepted.head or event.head)


def _describe(loss: Loss, folder: Path) -> str:
    """Return what a folder lacks, as words that follow "Run ID"."""
    needed = _branch_in_words(loss.needed.branch)
    if loss.on_other_branch:
        return f"made its changes on {needed}, and {folder} is now on {_branch_in_words(loss.found.branch)}."
    lacking = [*(f"commit {commit[:8]}" for commit in loss.commits), *loss.files]
    return f"had made changes on {needed} that are gone from {folder}: {listed(lacking)}."


def _branch_in_words(branch: str | None) -> str:
    return f"the branch {branch}" if branch else "a detached head"
