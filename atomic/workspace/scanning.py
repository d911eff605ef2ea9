"""Takes the checkpoints of a folder. No object, ref or index entry of the user's repository changes."""

import contextlib
import fnmatch
import itertools
import os
import re
import shutil
from collections import deque
from collections.abc import Iterable, Mapping
from pathlib import Path

import attrs

from atomic.journal.changes import FileVersion
from atomic.values import limits
from atomic.values.errors import AtomicError
from atomic.values.settings import agent_dir, atomic_home
from atomic.workspace.checkpoint_store import CheckpointStore
from atomic.workspace.checkpoints import Checkpoint, is_within
from atomic.workspace.commits import RefReader
from atomic.workspace.file_versions import FileReader
from atomic.workspace.git_index import PrivateIndex, Status, Tracked
from atomic.workspace.repository import SIDECARS, Repository, literal_pattern
from atomic.workspace.working_files import STAGING_FOLDER

_BY_PRODUCTS = ("__pycache__", ".*_cache", ".DS_Store", ".*.sw[a-p]", ".#*", ".atomic-????????????", STAGING_FOLDER)
"""Caches, editors' swap files and the file tools' drafts. They come and go by themselves, so no checkpoint has them."""
_BY_PRODUCT = re.compile("|".join(map(fnmatch.translate, _BY_PRODUCTS)))
_NOT_LISTED = re.compile(r"\..*|node_modules|venv")
"""Outside git, such a folder is one name, as an ignored one is in git."""


class TooManyFiles(AtomicError):
    """A repository has more files that git neither tracks nor ignores than a checkpoint can keep."""

    code = "too_many_files"


class _OwnFiles:
    """The files of Atomic's own that may lie in a folder: its home, the journal, and this process's output."""

    def __init__(self, hidden: Iterable[Path]) -> None:
        self.journal = [path.resolve() for path in hidden]
        self._places = [*self.journal, atomic_home().resolve(), agent_dir().resolve()]
        self._outputs = []
        for descriptor in (1, 2):
            with contextlib.suppress(OSError):
                self._outputs.append(os.fstat(descriptor))

    def is_output(self, status: os.stat_result) -> bool:
        return any(os.path.samestat(status, output) for output in self._outputs)

    def patterns_under(self, root: Path) -> list[str]:
        """Return the patterns, as in `.gitignore`, of those that are under this folder."""
        return [f"/{literal_pattern(name)}{end}" for name in self._names_under(root) for end in ("", *SIDECARS)]

    def matcher_under(self, root: Path) -> re.Pattern[str]:
        """Return an expression that matches the paths of those that are under this folder, and of what is in them."""
        names = "|".join(map(re.escape, self._names_under(root))) or "(?!)"
        endings = "|".join(end.replace("*", ".*") for end in SIDECARS)
        return re.compile(f"(?:{names})(?:{endings})?(?:/|$)")

    def _names_under(self, root: Path) -> list[str]:
        return [str(place.relative_to(root)) for place in self._places if root in place.parents]


class FolderScanner:
    """Takes checkpoints of the folder `root` into a store. `hidden` are the journal's files. One thread at a time."""

    def __init__(self, root: Path, store: CheckpointStore, hidden: Iterable[Path] = ()) -> None:
        self._root = root
        self._store = store
        self._own_files = _OwnFiles(hidden)
        self._repository: _RepositoryScanner | None = None
        self._latest: Checkpoint | None = None

    def take(self) -> Checkpoint:
        """Return the folder's state now. While that is unchanged, it is the same object. It blocks.

        Raises `GitFailed`, `TooManyFiles` or `OSError`.
        """
        self._root.stat()  # A folder that is gone has no state. Its files were not deleted one by one.
        self._repository = _scanner_at(self._root, self._repository, self._store, self._own_files)
        found = self._repository.scan() if self._repository else _listing(self._root, self._own_files)
        if found != self._latest:
            self._latest = self._store.add(attrs.evolve(found, root=str(self._root)))
        assert self._latest
        return self._latest

    def close(self) -> None:
        """Remove what only serves to take more checkpoints."""
        shutil.rmtree(self._store.path / "git", ignore_errors=True)
        self._repository = None


def _scanner_at(
    root: Path, earlier: "_RepositoryScanner | None", store: CheckpointStore, own_files: _OwnFiles
) -> "_RepositoryScanner | None":
    """Return a scanner of the repository whose top is `root`, which is `earlier` if that fits, or `None` if none is."""
    repository = Repository.around(root)
    if repository is None or repository.root != root:
        return None
    if earlier and earlier.repository == repository:
        return earlier
    repository.exclude(own_files.journal)  # Or a step's `git add -A` would commit the journal.
    return _RepositoryScanner(repository, store, own_files)


@attrs.frozen
class _Findings:
    """Everything from which a repository's checkpoint is built, and which is quick to compare."""

    tracked: Tracked = attrs.field(eq=id)
    status: Status = attrs.field(eq=id)
    versions: Mapping[str, FileVersion]
    unread: list[str]
    """The files that have no version, because they cannot be read or are this process's output."""


class _RepositoryScanner:
    """Finds the state of one repository, and of those inside it."""

    def __init__(self, repository: Repository, store: CheckpointStore, own_files: _OwnFiles) -> None:
        self.repository = repository
        self._store = store
        self._own_files = own_files
        self._is_own = own_files.matcher_under(repository.root).match
        excluded = [*_BY_PRODUCTS, *own_files.patterns_under(repository.root)]
        self._index = PrivateIndex(repository, store.path / "git" / os.urandom(8).hex(), excluded)
        self._refs = RefReader(repository)
        self._reader = FileReader(repository.root, own_files.is_output)
        self._room = 0
        """The bytes that the present scan may still copy."""
        self._inner: dict[str, _RepositoryScanner] = {}
        self._findings: _Findings | None = None
        self._inner_states: dict[str, Checkpoint] = {}
        self._state = Checkpoint({}, frozenset(), {})

    def scan(self) -> Checkpoint:
        self._room = limits.CHECKPOINT_BYTES
        head, tags = self._refs.read()
        status = self._index.status(head.commit)
        tracked = self._index.tracked
        if len(status.touched) > len(tracked.exact) + limits.UNTRACKED_FILES:
            raise TooManyFiles(
                f"{self.repository.root} has over {limits.UNTRACKED_FILES:,} files that git neither tracks nor "
                "ignores. Add them to .gitignore."
            )
        to_read = itertools.filterfalse(self._is_own, status.touched | tracked.doubtful)
        findings = _Findings(tracked, status, *self._reader.read(to_read, self._keep))
        inner_states = self._scan_inner(tracked.submodules | status.repositories)
        state = self._state
        if findings != self._findings or inner_states != self._inner_states or (head, tags) != (state.head, state.tags):
            state = attrs.evolve(self._combine(findings, inner_states), tags=tags)
            self._state = attrs.evolve(state, heads={**state.heads, "": head})
            self._findings = findings
            self._inner_states = inner_states
        return self._state

    def _keep(self, path: str, version: FileVersion, data: bytes) -> None:
        in_git = self._index.tracked.exact.get(path)
        if (in_git is None or in_git.content != version.content) and version.size <= self._room:
            self._room -= version.size
            self._store.add_content(path, version.content, data)

    def _scan_inner(self, paths: Iterable[str]) -> dict[str, Checkpoint]:
        inner = {}
        for path in itertools.filterfalse(self._is_own, paths):
            root = self.repository.root / path
            if os.path.realpath(root) != str(root):  # A link may lead out of the folder.
                continue
            if scanner := _scanner_at(root, self._inner.get(path), self._store, self._own_files):
                inner[path] = scanner
        self._inner = inner
        return {path: scanner.scan() for path, scanner in inner.items()}

    def _combine(self, findings: _Findings, inner_states: Mapping[str, Checkpoint]) -> Checkpoint:
        status = findings.status
        files = dict(findings.tracked.exact)
        for path in (*status.touched, *filter(self._is_own, files)):
            files.pop(path, None)
        files |= findings.versions
        if status.closed_folders:
            files = {path: version for path, version in files.items() if not is_within(path, status.closed_folders)}
        unknown = {*findings.unread, *status.closed_folders}
        unreadable = {name for name in unknown if not os.access(self.repository.root / name, os.R_OK)}
        ignored = {*self._worth_naming(status), *unknown}
        ignored.update(f"{path}/" for path in (findings.tracked.submodules | status.repositories) - inner_states.keys())
        heads = {}
        git_folders = {"": str(self.repository.own)}
        for folder, inner in inner_states.items():
            files |= {f"{folder}/{path}": version for path, version in inner.files.items()}
            ignored.update(f"{folder}/{name}" for name in inner.ignored)
            unreadable.update(f"{folder}/{name}" for name in inner.unreadable)
            for path, head in inner.heads.items():
                whole_path = f"{folder}/{path}".removesuffix("/")
                heads[whole_path] = head
                git_folders[whole_path] = inner.git_folders[path]
        is_linked_worktree = self.repository.own != self.repository.common  # Only such a folder is ever made again.
        staged = self._index.entries_of(status.staged) if is_linked_worktree else {}
        return Checkpoint(
            files, frozenset(ignored), heads, git_folders=git_folders, staged=staged, unreadable=frozenset(unreadable)
        )

    def _worth_naming(self, status: Status) -> Iterable[str]:
        for name in status.ignored:
            if not _BY_PRODUCT.match(name.removesuffix("/").rpartition("/")[2]) and not self._is_own(name):
                yield name


def _listing(root: Path, own_files: _OwnFiles) -> Checkpoint:
    """Return the names, sizes and times in a folder outside git. A folder past the stated number is only named."""
    is_own = own_files.matcher_under(root).match
    files = {}
    unlisted = set()
    room = limits.LISTED_FILES
    waiting = deque([""])
    while waiting:
        folder = waiting.popleft()
        entries = _entries_of(f"{root}/{folder}", room)
        if entries is None:
            unlisted.add(folder or "/")
            continue
        room -= len(entries)
        for name, is_folder, status in entries:
            path = folder + name
            if _BY_PRODUCT.match(name) or is_own(path):
                continue
            if is_folder and _NOT_LISTED.fullmatch(name):
                unlisted.add(f"{path}/")
            elif is_folder:
                waiting.append(f"{path}/")
            elif own_files.is_output(status):
                unlisted.add(path)
            else:
                files[path] = FileVersion("file", str(status.st_mtime_ns), status.st_size)
    return Checkpoint(files, frozenset(unlisted), {})


def _entries_of(folder: str, most: int) -> list[tuple[str, bool, os.stat_result]] | None:
    """Return each entry's name, whether it is a folder, and its status, or `None` if that is too much or forbidden."""
    try:
        with os.scandir(folder) as listed:
            entries = sorted(itertools.islice(listed, most + 1), key=lambda entry: entry.name)
    except (PermissionError, FileNotFoundError, NotADirectoryError):
        return None
    if len(entries) > most:
        return None
    found = []
    for entry in entries:
        with contextlib.suppress(FileNotFoundError, PermissionError):
            found.append((entry.name, entry.is_dir(follow_symlinks=False), entry.stat(follow_symlinks=False)))
    return found
