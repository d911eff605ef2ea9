"""Keeps checkpoints on this host, under Atomic's home, where neither agents nor other users can read them.

A store holds what one process saw of one folder, so only that process writes to it. It lasts until the last run that
uses it is deleted.

    checkpoints/stores/STORE/runs/RUN        an empty file for each run that uses the store
    checkpoints/stores/STORE/taken/NUMBER    a checkpoint
    checkpoints/stores/STORE/contents/ID     the bytes of a file that git does not have
    checkpoints/stores/STORE/deltas/ID       the id of one of those, and a delta against it
    checkpoints/stores/STORE/journal         a link to the runs' journal, if that is a file
    checkpoints/contents/ID                  a hard link to a store's copy, by which others share it
    checkpoints/hashes/FILE                  the content id of a file that is too large to copy
    checkpoints/writers/FOLDER/              which processes are writing in a folder

Every function here blocks.
"""

import contextlib
import hashlib
import json
import os
import re
import shutil
import time
import zlib
from collections.abc import Collection, Iterable
from pathlib import Path

import attrs
import msgspec

from atomic.journal.changes import FileVersion, Head, StagedFile
from atomic.journal.contents import content_id
from atomic.journal.deltas import pack, unpack
from atomic.values.settings import atomic_home
from atomic.workspace.checkpoints import Checkpoint, differing_paths
from atomic.workspace.plain_git import PlainGit
from atomic.workspace.worktrees import GitFailed

_CHECKPOINT_ID = re.compile(r"([0-9a-f]{16})\.([0-9]+)")
_DELTAS_FROM_BYTES = 16 * 1024
_DAY_SECONDS = 24 * 3600
_CONTENT_ID = re.compile(r"[0-9a-f]{40}")


class _Record(msgspec.Struct):
    """A checkpoint as it is stored: whole, or as what differs from the whole one that has the number `base`."""

    base: int | None
    files: dict[str, FileVersion | None]
    toggled_ignored: list[str]
    heads: dict[str, Head]
    tags: dict[str, str] | None
    git_folders: dict[str, str]
    root: str
    staged: dict[str, StagedFile | None] = msgspec.field(default_factory=dict)
    unreadable: frozenset[str] = frozenset()


def checkpoints_home() -> Path:
    """Return the folder that holds every store."""
    return atomic_home() / "checkpoints"


def hashes_folder() -> Path:
    """Return the folder in which the ids of large files are noted."""
    return checkpoints_home() / "hashes"


def writers_folder(root: Path) -> Path:
    """Return the folder in which the processes that write in `root` tell each other so."""
    return checkpoints_home() / "writers" / hashlib.sha256(os.fsencode(root)).hexdigest()[:16]


class CheckpointStore:
    """A new store, for the checkpoints of one folder. `run_ids` are its first users, and `journal` has them."""

    def __init__(self, run_ids: Iterable[str], journal: Path | None = None) -> None:
        home = checkpoints_home()
        atomic_home().mkdir(mode=0o700, parents=True, exist_ok=True)
        home.mkdir(mode=0o700, exist_ok=True)
        self._shared_contents = home / "contents"
        self._shared_contents.mkdir(exist_ok=True)
        hashes_folder().mkdir(exist_ok=True)
        _sweep_daily()
        self.path = home / "stores" / os.urandom(8).hex()
        for name in ("runs", "taken", "contents", "deltas"):
            (self.path / name).mkdir(parents=True)
        if journal:
            (self.path / "journal").symlink_to(journal.absolute())
        for run_id in run_ids:
            self.add_user(run_id)
        self._bases: dict[str, tuple[str, int]] = {}
        """For each large file, the id of its latest whole version, and the bytes that deltas may still take."""
        self._count = 0
        self._whole: tuple[int, Checkpoint] | None = None
        self._entries_since_whole = 0

    def add_user(self, run_id: str) -> bool:
        """Keep the store for this run too. Return False if it has been removed with its last run."""
        return _add_user(self.path, run_id)

    def add_content(self, path: str, id: str, data: bytes) -> None:
        """Keep the bytes of the file at this path.

        A large file that changes again is kept as a delta against its latest whole version, until the deltas have
        taken as much room as that.
        """
        own, shared = self.path / "contents" / id, self._shared_contents / id
        with contextlib.suppress(OSError):
            os.link(shared, own)
        base, room = self._bases.get(path, ("", 0))
        if not own.exists() and room > 0 and len(data) >= _DELTAS_FROM_BYTES:
            delta = pack(data, (self.path / "contents" / base).read_bytes())
            _write_whole(self.path / "deltas" / id, base.encode() + delta)
            self._bases[path] = (base, room - len(delta))
            return
        if not own.exists():
            _write_whole(own, data)
            with contextlib.suppress(OSError):  # Without hard links, each store has its own copy.
                os.link(own, shared)
        if len(data) >= _DELTAS_FROM_BYTES:
            self._bases[path] = (id, len(data))

    def add(self, checkpoint: Checkpoint) -> Checkpoint:
        """Keep a checkpoint, and return it with its id."""
        number = self._count
        self._count += 1
        # Whole ones come just often enough that they take no more room than the differences between them.
        if self._entries_since_whole > len(checkpoint.files) + len(checkpoint.ignored):
            self._whole = None
        base_number, base = self._whole or (None, Checkpoint({}, frozenset(), {}))
        record = _Record(
            base_number,
            {path: checkpoint.version_of(path) for path in differing_paths(base.files, checkpoint.files)},
            list(base.ignored ^ checkpoint.ignored),
            dict(checkpoint.heads),
            None if checkpoint.tags == base.tags else dict(checkpoint.tags),
            dict(checkpoint.git_folders),
            checkpoint.root,
            dict(checkpoint.staged),
            checkpoint.unreadable,
        )
        text = json.dumps(msgspec.to_builtins(record))  # Unlike msgspec, this keeps names that are not UTF-8.
        _write_whole(self.path / "taken" / str(number), zlib.compress(text.encode(), 1))
        if self._whole is None:
            self._whole = (number, checkpoint)
            self._entries_since_whole = 0
        else:
            self._entries_since_whole += len(record.files) + len(record.toggled_ignored)
        return attrs.evolve(checkpoint, id=f"{self.path.name}.{number}")


def _write_whole(path: Path, data: bytes) -> None:
    draft = path.with_name("draft")
    draft.write_bytes(data)
    draft.replace(path)


def _add_user(store: Path, run_id: str) -> bool:
    try:
        (store / "runs" / run_id).touch()
    except FileNotFoundError:
        return False
    return True


def _store_of(checkpoint_id: str) -> Path | None:
    """Return where a checkpoint's store would be. The id may come from an imported journal, so it is checked."""
    parts = _CHECKPOINT_ID.fullmatch(checkpoint_id)
    return checkpoints_home() / "stores" / parts[1] if parts else None


def load_checkpoint(checkpoint_id: str) -> Checkpoint | None:
    """Return the checkpoint with this id, or `None` if this host does not have it, or a power cut has damaged it."""
    store = _store_of(checkpoint_id)
    if store is None:
        return None
    try:
        return attrs.evolve(_load(store, int(checkpoint_id.partition(".")[2])), id=checkpoint_id)
    except (OSError, zlib.error):
        return None


def _load(store: Path, number: int) -> Checkpoint:
    record = msgspec.convert(json.loads(zlib.decompress((store / "taken" / str(number)).read_bytes())), _Record)
    base = Checkpoint({}, frozenset(), {}) if record.base is None else _load(store, record.base)
    files = {path: version for path, version in {**base.files, **record.files}.items() if version}
    tags = base.tags if record.tags is None else record.tags
    ignored = base.ignored ^ set(record.toggled_ignored)
    return Checkpoint(
        files, ignored, record.heads, tags, record.git_folders, record.staged, record.unreadable, record.root
    )


def local_contents(checkpoint_id: str, git_folders: Iterable[str], ids: Collection[str]) -> dict[str, bytes]:
    """Return the bytes of a checkpoint's files by their ids, given its `id` and its `git_folders`.

    It leaves out a file over the stated size, and an unchanged file that its repository no longer has.
    """
    wanted = set(filter(_CONTENT_ID.fullmatch, ids))
    found: dict[str, bytes] = {}
    if store := _store_of(checkpoint_id):
        for id in wanted:
            with contextlib.suppress(OSError, ValueError):
                found[id] = _content_in(store, id)
    for folder in git_folders:
        if missing := wanted - found.keys():
            with contextlib.suppress(GitFailed, OSError):
                found |= PlainGit(Path(folder)).blobs(list(missing))
    return {id: data for id, data in found.items() if content_id(data) == id}  # A power cut may have emptied one.


def _content_in(store: Path, id: str) -> bytes:
    with contextlib.suppress(FileNotFoundError):
        return (store / "contents" / id).read_bytes()
    stored = (store / "deltas" / id).read_bytes()
    base, delta = stored[: len(id)].decode(), stored[len(id) :]
    return unpack(delta, (store / "contents" / base).read_bytes())


def contents_of(checkpoint: Checkpoint, ids: Collection[str]) -> dict[str, bytes]:
    """Return the bytes of those of a checkpoint's files that this host still has, by their ids."""
    return local_contents(checkpoint.id, checkpoint.git_folders.values(), ids)


def keep_checkpoints(checkpoint_ids: Iterable[str], run_id: str) -> None:
    """Keep these checkpoints for as long as another run exists too, such as a fork of the run that took them."""
    for store in set(map(_store_of, checkpoint_ids)):
        if store:
            _add_user(store, run_id)


def free_checkpoints(run_id: str) -> None:
    """Remove the stores that only this run uses, and the contents that only they have."""
    for mark in checkpoints_home().glob(f"stores/*/runs/{run_id}"):
        _remove_user(mark)


def _remove_user(mark: Path) -> None:
    mark.unlink(missing_ok=True)
    try:
        mark.parent.rmdir()  # This decides in one step that no run uses the store, and that none can begin to.
    except OSError:
        return
    store = mark.parent.parent
    contents = [checkpoints_home() / "contents" / own.name for own in store.glob("contents/*")]
    shutil.rmtree(store, ignore_errors=True)
    for shared in contents:
        with contextlib.suppress(FileNotFoundError):
            if shared.stat().st_nlink == 1:
                shared.unlink()


def _sweep_daily() -> None:
    """Remove the stores of journals that were removed whole, as those of tests are, and notes that have grown old."""
    home = checkpoints_home()
    stamp = home / "swept"
    if not _is_older(stamp, days=1) and stamp.exists():
        return
    stamp.touch()
    for store in home.glob("stores/*"):
        journal = store / "journal"
        if _is_older(journal, days=1) and not journal.exists():
            for mark in store.glob("runs/*"):
                _remove_user(mark)
    for note in home.glob("hashes/*"):
        if _is_older(note, days=30):
            note.unlink(missing_ok=True)
    for folder in home.glob("writers/*"):
        if _is_older(folder, days=30):
            shutil.rmtree(folder, ignore_errors=True)


def _is_older(path: Path, *, days: int) -> bool:
    try:
        return time.time() - path.lstat().st_mtime > days * _DAY_SECONDS
    except FileNotFoundError:
        return False
