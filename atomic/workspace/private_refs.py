"""Keeps an agent in one of Atomic's worktrees from changing the user's branches, tags, stash and reflogs.

All of a repository's worktrees share one git folder. The sandbox mounts a private folder in its place, which has a
copy of the refs, and a stash and reflogs of its own. So whatever changes there is known to be the agent's doing, and
the real refs never have to be repaired. Before and after each command, `synchronize` publishes the changes that the
agent may make, and brings the copy up to date.
"""

import contextlib
import fcntl
import json
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import attrs
import msgspec

from atomic.sandbox.policy import Access, real
from atomic.system.processes import system_program
from atomic.values.settings import atomic_home
from atomic.workspace import ref_files
from atomic.workspace.private_objects import PrivateObjects
from atomic.workspace.repository import Repository, text_of

_STASH = "refs/stash"
_COPIED = ("refs", "logs", "packed-refs", "shallow", "config")
_SHARED = ("rr-cache", "info")
"""Ordinary work in a worktree writes to these. The rest of the real git folder is read-only."""
_NO_PRUNING = "\n[extensions]\n\tpreciousObjects = true\n[gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n"
"""The copy does not show all that the user's objects are needed for, so git must delete none of them."""
_NO_SUMMARIES = "[gc]\n\twriteCommitGraph = false\n[repack]\n\tupdateServerInfo = false\n"
"""These would be written to `objects/info`, which is read-only."""
_MOST_NOTES = 20


@attrs.define
class _CopyState:
    """This is what is known about a copy between commands. It is stored as `state.json`."""

    given: dict[str, str] = attrs.Factory(dict)
    """The refs as the copy had them after the last synchronization. Any difference is the agent's change."""
    offered: dict[str, str] = attrs.Factory(dict)
    """What `given` was about to become, if a kill cut a synchronization off. The copy may have either."""
    owned: list[str] = attrs.Factory(list)
    """The worktree's branch, and the refs that the agent made."""
    shallow: str = ""
    """The text of the `shallow` file after the last synchronization."""
    notes: list[str] = attrs.Factory(list)
    """What the agent has not been told yet."""


class PrivateRefs(msgspec.Struct, frozen=True):
    """One worktree's copy of the refs. It is on disk, so it outlasts a kill, and all its methods block."""

    _repository: Repository
    _folder: Path

    @classmethod
    def of(cls, repository: Repository | None) -> "PrivateRefs | None":
        """Return the private refs of one of Atomic's worktrees, or None for any other checkout.

        In the user's own checkout an agent acts for the user. The result is also None where the refs are not files in
        the git folder, since those cannot be copied.
        """
        home = real(atomic_home())
        if repository is None or repository.own == repository.common or repository.root.parent != home / "worktrees":
            return None
        if (repository.common / "reftable").exists() or (repository.common / "refs").is_symlink():
            return None
        return cls(repository, home / "worktree-refs" / repository.root.name)

    @property
    def copy(self) -> Path:
        """Return the folder that the agent sees in place of the shared git folder."""
        return self._folder / "git"

    @property
    def exists(self) -> bool:
        """Return whether the copy has been made, which the first confined command does."""
        return (self._folder / "state.json").exists()

    @property
    def _objects(self) -> PrivateObjects:
        return PrivateObjects(self._repository.common, self._folder)

    def prepare(self) -> dict[Path, tuple[Access, Path]]:
        """Bring the copy up to date for a command. Return the access and the source of each path to mount."""
        common = self._repository.common
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        with self._locked_state() as state:
            if not self.exists:
                self._create_copy()
            self._synchronize(state)
            ref_files.replace_file(self._folder / "config", text_of(common / "config") + _NO_PRUNING + _NO_SUMMARIES)
            object_mounts = self._objects.prepare()
        mounts: dict[Path, tuple[Access, Path]] = {
            common: ("write", self.copy),
            common / "config": ("read", self._folder / "config"),
        }
        for path in common.iterdir():
            # Other files, such as MERGE_HEAD and locks, come and go, and belong to the main checkout.
            if path.name not in _COPIED and (path.is_dir() or path.name in ("HEAD", "index")):
                mounts[path] = ("write" if path.name in _SHARED else "read", path)
        return mounts | object_mounts

    def synchronize(self) -> bool:
        """Publish the agent's changes. Return False if git refused one, which is then tried again the next time."""
        if not self.exists:
            return True
        with self._locked_state() as state:
            return self._synchronize(state)

    def take_notes(self) -> str:
        """Return what the agent should be told about changes that were not published."""
        if not self.exists:
            return ""
        with self._locked_state() as state:
            notes = list(dict.fromkeys(state.notes))
            state.notes = []
        if len(notes) > _MOST_NOTES:
            notes[_MOST_NOTES:] = [f"{len(notes) - _MOST_NOTES} more changes to refs were not kept."]
        return "".join(f"[{note}]\n" for note in notes)

    def remove(self) -> None:
        """Delete the copy, with any changes that were not published."""
        shutil.rmtree(self._folder, ignore_errors=True)

    @contextlib.contextmanager
    def _locked_state(self) -> Iterator[_CopyState]:
        """Yield the state under a lock between processes, and save it if the block succeeds."""
        with (self._folder / "lock").open("w") as lock:
            # `filelock` would poll while it waits, make a removed folder again and, from Python 3.12, leave an audit
            # hook that slows the whole process.
            fcntl.flock(lock, fcntl.LOCK_EX)
            state = _CopyState(**json.loads(text_of(self._folder / "state.json") or "{}"))
            yield state
            self._save(state)

    def _save(self, state: _CopyState) -> None:
        ref_files.replace_file(self._folder / "state.json", json.dumps(attrs.asdict(state)))

    def _create_copy(self) -> None:
        """Make an empty copy, but for symbolic refs such as origin/HEAD, which cannot be packed."""
        shutil.rmtree(self.copy, ignore_errors=True)
        (self.copy / "refs/heads").mkdir(parents=True)
        for name, value in ref_files.loose_refs(self._repository.common).items():
            if value.startswith("ref: "):
                (self.copy / name).parent.mkdir(parents=True, exist_ok=True)
                ref_files.replace_file(self.copy / name, f"{value}\n")

    def _synchronize(self, state: _CopyState) -> bool:
        """Publish the agent's changes, and refresh the copy. Return whether nothing is left to publish."""
        self._synchronize_shallow_commits(state)
        common = self._repository.common
        public = ref_files.all_refs(common, ref_files.loose_refs(common))
        public.pop(_STASH, None)
        loose = ref_files.loose_refs(self.copy)
        private = ref_files.all_refs(self.copy, loose)
        stash = private.pop(_STASH, None)
        private = self._with_stash_as_branches(private)
        state.given |= {name: value for name, value in state.offered.items() if private.get(name) == value}
        self._update_ownership(state, public, private)
        self._objects.publish()  # After the refs are read, so that all that they lead to is among the objects.

        waiting = self._publish_changes(state, public, private)

        # The copy gets the public refs, except that it keeps the changes that are still to be published.
        packed = dict(public)
        given = dict(public)
        _set_or_delete(packed, _STASH, stash)
        for name in waiting:
            _set_or_delete(packed, name, private.get(name))
            _set_or_delete(given, name, state.given.get(name))
        if self.exists and given != state.given:  # After a kill, the user's new refs must not pass for the agent's.
            state.offered = given
            self._save(state)
        ref_files.write_packed_refs(self.copy, packed)
        for name in (loose.keys() & private.keys()) - waiting:
            if not ref_files.remove_loose_ref(self.copy, name, loose[name]):
                given[name] = loose[name]  # A running command has the ref, and builds on this value.
        state.given = given
        state.offered = {}
        state.owned = [name for name in state.owned if name in given]
        return not waiting

    def _publish_changes(self, state: _CopyState, public: dict[str, str], private: dict[str, str]) -> set[str]:
        """Make the agent's allowed changes in the real refs and in `public`. Return the refs that git refused."""
        waiting = set()
        # Deletions go first, since a branch `a` is in the way of a new branch `a/b`.
        for name in [*sorted(state.given.keys() - private.keys()), *sorted(private)]:
            old = state.given.get(name)
            new = private.get(name)
            if new in (old, public.get(name)):
                continue
            if reason := self._reason_to_refuse(state, name, old, new, public.get(name)):
                attempt = f"set it to {new[:12]}" if new else "deleted it"
                state.notes.append(f"{name} is put back: you {attempt}, but {reason}. Use a new name for your work.")
            elif error := self._publish(name, old, new):
                state.notes.append(f"Your change to {name} is not yet visible outside this worktree: {error}")
                waiting.add(name)
            else:
                _set_or_delete(public, name, new)
        return waiting

    def _synchronize_shallow_commits(self, state: _CopyState) -> None:
        """Share the list of commits whose parents were never fetched, without which git takes them for damage."""
        file = self._repository.common / "shallow"
        public = set(text_of(file).split())
        private = set(ref_files.read_file(self.copy, "shallow").split())
        given = set(state.shallow.split())
        merged = (public - (given - private)) | (private - given)
        state.shallow = "".join(f"{commit}\n" for commit in sorted(merged))
        for path, commits in ((file, public), (self.copy / "shallow", private)):
            if commits == merged:
                continue
            if merged:
                ref_files.replace_file(path, state.shallow)
            else:
                path.unlink()

    def _with_stash_as_branches(self, refs: dict[str, str]) -> dict[str, str]:
        """Give each entry of the agent's stash a branch, so that it outlasts the worktree and the user's `git gc`."""
        prefix = f"refs/heads/atomic/stash/{self._repository.root.name}/"
        log = ref_files.read_file(self.copy, f"logs/{_STASH}")
        entries = re.findall(rf"(?m)^{ref_files.OBJECT_ID} ({ref_files.OBJECT_ID}) ", log)
        others = {name: value for name, value in refs.items() if name != prefix + value[:12]}
        return others | {prefix + commit[:12]: commit for commit in entries}

    def _update_ownership(self, state: _CopyState, public: dict[str, str], private: dict[str, str]) -> None:
        """Record which refs the agent owns: the branch that it was started on, and those that it made.

        It loses a ref that someone else moves, unless it is on that branch.
        """
        current = _branch_of(self._repository.own)
        owned = {name for name in state.owned if name == current or public.get(name) == state.given.get(name)}
        owned.update(name for name in private if name not in state.given and name not in public)
        if current in public and current not in state.given and current not in private:
            owned.add(current)
        state.owned = sorted(owned)

    def _reason_to_refuse(
        self, state: _CopyState, name: str, old: str | None, new: str | None, public: str | None
    ) -> str | None:
        """Return why the agent may not change the ref from `old` to `new`, or None if it may."""
        repository = self._repository
        if public != old:
            return "someone else changed it meanwhile"
        is_current = name == _branch_of(repository.own)
        if is_current and name in state.owned:
            return None
        checkouts = [repository.common, *repository.common.glob("worktrees/*")]
        if any(_branch_of(checkout) == name for checkout in checkouts if checkout != repository.own):
            return "another checkout is on that branch"
        if old is None or name in state.owned:
            return None
        if new and name.startswith("refs/remotes/"):  # A fetch or a push moves these.
            return None
        if new and is_current and self._git_error("merge-base", "--is-ancestor", old, new) is None:
            return None  # The agent switched to this branch, and added commits.
        return "it was not made in this worktree"

    def _publish(self, name: str, old: str | None, new: str | None) -> str | None:
        """Change the real ref, if it still has the old value. Return git's error, if any."""
        change = [name, new] if new else ["-d", name]
        return self._git_error(
            "update-ref", "--no-deref", "-m", f"atomic: {self._repository.root.name}", *change, old or ""
        )

    def _git_error(self, *words: str) -> str | None:
        """Run git on the real refs, and return its error, if any. It runs no hook, since it is outside the sandbox."""
        git = [system_program("git"), f"--git-dir={self._repository.common}", "-c", "core.hooksPath=/dev/null"]
        env = {"HOME": str(Path.home())}
        done = subprocess.run([*git, *words], env=env, stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode == 0:
            return None
        return done.stderr.decode(errors="replace").partition("\n")[0] or f"git {words[0]} failed."


def _branch_of(git_folder: Path) -> str:
    """Return the full name of the branch that a checkout is on, or a commit's id if it is on none."""
    return ref_files.read_file(git_folder, "HEAD").strip().removeprefix("ref: ")


def _set_or_delete(refs: dict[str, str], name: str, value: str | None) -> None:
    if value is None:
        refs.pop(name, None)
    else:
        refs[name] = value
