"""Uses a repository's index to learn the exact bytes of most files without reading them.

`git status` cannot be run in the user's repository. It would apply filters and line endings, skip the files that are
assumed unchanged, and run the programs that the config names. So it runs in a private git folder, which has a copy of
the index and borrows the objects, and has none of the config.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import attrs

from atomic.journal.changes import FileVersion, StagedFile
from atomic.workspace.plain_git import PlainGit
from atomic.workspace.repository import Repository, text_of

_ENTRY = re.compile(r"(.) (\d+) (\w+) \d\t([^\0]+)\0(?:.*\n){4}  size: (\d+).*\n")
"""The state, the mode, the object, the path and the size of the working file, in `ls-files -v --stage --debug`."""
_FILTERED = ":(exclude,attr:!filter !ident !working-tree-encoding)"
_INHERITED_SETTINGS = r"^(core\.(excludesfile|ignorecase|precomposeunicode)|extensions\.objectformat)$"
_CONFIG = """\
[core]
repositoryformatversion = 1
autocrlf = false
filemode = true
symlinks = true
trustctime = true
checkStat = default
ignoreStat = false
sparseCheckout = false
splitIndex = false
untrackedCache = false
[extensions]
objectformat = {object_format}
"""
_NO_CONVERSION = "* -text !eol !crlf -filter -ident -working-tree-encoding\n"
_CLOSED_FOLDER = re.compile(r"^warning: could not open directory '(.+/)': Permission denied$", re.MULTILINE)
_CONFLICTS = ("AA", "AU", "DD", "DU")
_STATUS = (
    "status",
    "--porcelain=v1",
    "-z",
    "--untracked-files=all",
    "--ignored=matching",
    "--no-renames",
    "--ignore-submodules=all",
)


@attrs.frozen
class Tracked:
    """What an index says of its files."""

    exact: Mapping[str, FileVersion]
    """The files that have exactly these bytes for as long as `status` does not list them."""
    doubtful: frozenset[str]
    """The files that must be read, because git converts them or does not look at them."""
    submodules: frozenset[str]


@attrs.frozen
class Status:
    """What differs from an index. A folder's name ends with `/`."""

    touched: frozenset[str]
    """The files that are changed, gone or new."""
    repositories: frozenset[str]
    """The untracked folders that are repositories of their own."""
    ignored: frozenset[str]
    staged: frozenset[str]
    """The files in which the index itself differs from the commit, apart from those with a conflict."""
    closed_folders: frozenset[str]
    """The folders that git had no permission to open, so that it says nothing of their files."""


class PrivateIndex:
    """A copy of a repository's index in the private git folder `folder`. `excluded` are further patterns to ignore."""

    def __init__(self, repository: Repository, folder: Path, excluded: Iterable[str]) -> None:
        self._repository = repository
        self._folder = folder
        self._excluded = "".join(f"\n{pattern}" for pattern in excluded)
        self._git = PlainGit(folder, repository.root)
        self._settings: list[str] = []
        self._written: dict[str, str] = {}
        self._source_stamp: object = None
        self._listing_hash: bytes | None = None
        self._sizes: dict[str, int] = {}
        self._output: tuple[bytes, bytes] | None = None
        self._status = _parse_status(b"", b"")
        self.tracked = Tracked({}, frozenset(), frozenset())
        for name in ("objects/info", "refs", "info"):
            (folder / name).mkdir(parents=True)
        self._write("objects/info/alternates", f"{repository.common / 'objects'}\n")
        self._write("info/attributes", _NO_CONVERSION)

    def status(self, commit: str | None) -> Status:
        """Bring `tracked` up to date, and return what differs from it. `commit` is the one that is checked out."""
        self._write("HEAD", f"{commit or 'ref: refs/heads/none'}\n")
        self._write("info/exclude", text_of(self._repository.common / "info/exclude") + self._excluded)
        stamp = [_stamp_of(self._repository.own / "index"), _stamp_of(self._repository.common / "config")]
        if stamp != self._source_stamp:
            self._copy_settings()
            self._copy_index()
            self._source_stamp = stamp
        done = self._git.run(*self._settings, *_STATUS)
        output = done.stdout, done.stderr
        if output != self._output:
            self._output = output
            self._status = _parse_status(*output)
        return self._status

    def entries_of(self, paths: Collection[str]) -> dict[str, StagedFile | None]:
        """Return these files as the index has them, with `None` for those that it lacks."""
        entries: dict[str, StagedFile | None] = dict.fromkeys(sorted(paths))
        if entries:
            for row in os.fsdecode(self._git("ls-files", "-z", "--stage")).split("\0"):
                facts, _, path = row.partition("\t")
                if path in entries:
                    mode, id, _ = facts.split()
                    entries[path] = StagedFile(mode, id)
        return entries

    def _write(self, name: str, text: str) -> None:
        if self._written.get(name) != text:
            (self._folder / name).write_bytes(os.fsencode(text))
            self._written[name] = text

    def _copy_settings(self) -> None:
        listed = PlainGit.of(self._repository)("config", "-z", "--get-regexp", _INHERITED_SETTINGS, accept=1)
        settings = dict(row.partition("\n")[::2] for row in os.fsdecode(listed).split("\0")[:-1])
        is_sha256 = settings.pop("extensions.objectformat", None) == "sha256"
        self._write("config", _CONFIG.format(object_format="sha256" if is_sha256 else "sha1"))
        self._settings = [word for name, value in settings.items() for word in ("-c", f"{name}={value}")]

    def _copy_index(self) -> None:
        (self._folder / "index").unlink(missing_ok=True)
        for source in (self._repository.own / "index", *self._repository.own.glob("sharedindex.*")):
            if not source.is_file():
                continue
            with source.open("rb") as file:
                copy = self._folder / source.name
                with copy.open("wb") as target:
                    shutil.copyfileobj(file, target)
                # From this time git knows which files changed too shortly before it for their times to be trusted.
                os.utime(copy, ns=(0, os.fstat(file.fileno()).st_mtime_ns))
        listing = self._git("ls-files", "-z", "-v", "--stage", "--debug")
        listing_hash = hashlib.sha256(listing).digest()
        if listing_hash != self._listing_hash:
            self.tracked = self._tracked_in(_ENTRY.findall(os.fsdecode(listing)))
            self._listing_hash = listing_hash

    def _tracked_in(self, entries: list[tuple[str, str, str, str, str]]) -> Tracked:
        """Sort an index's entries. A file whose line endings are converted has another size than its object."""
        self._learn_sizes({id for _, _, id, _, _ in entries})
        filtered = set(os.fsdecode(PlainGit.of(self._repository)("ls-files", "-z", "--", _FILTERED)).split("\0"))
        exact = {}
        doubtful = set()
        submodules = set()
        for state, mode, id, path, size in entries:
            if mode == "160000":
                submodules.add(path)
            elif state != "H" or path in filtered or self._sizes.get(id) != int(size):
                doubtful.add(path)
            elif mode == "120000":
                exact[path] = FileVersion("link", id, int(size))
            else:
                exact[path] = FileVersion("executable" if mode == "100755" else "file", id, int(size))
        return Tracked(exact, frozenset(doubtful), frozenset(submodules))

    def _learn_sizes(self, ids: set[str]) -> None:
        """Look up the sizes of objects. One that is missing gets none, nor does one whose id is no content id."""
        new = "".join(f"{id}\n" for id in ids - self._sizes.keys() if len(id) == 40)
        if new:
            output = self._git("cat-file", "--buffer", "--batch-check=%(objectname) %(objectsize)", input=new.encode())
            words = output.decode().split()
            self._sizes |= {id: int(size) for id, size in zip(words[::2], words[1::2], strict=True) if size.isdigit()}


def _stamp_of(file: Path) -> object:
    """Return what changes when git replaces a file. An index ends with its own hash."""
    if not file.is_file():
        return None
    with file.open("rb", buffering=0) as stream:
        status = os.fstat(stream.fileno())
        return status.st_ctime_ns, status.st_ino, os.pread(stream.fileno(), 32, max(status.st_size - 32, 0))


def _parse_status(output: bytes, warnings: bytes) -> Status:
    touched = []
    repositories = []
    ignored = []
    staged = []
    for row in os.fsdecode(output).split("\0")[:-1]:
        in_index, in_folder, path = row[0], row[1], row[3:]
        if in_index in "MTAD" and row[:2] not in _CONFLICTS:
            staged.append(path)
        if in_folder == "!":
            ignored.append(path)
        elif path.endswith("/"):
            repositories.append(path.removesuffix("/"))
        elif in_folder != " ":
            touched.append(path)
    closed = frozenset(_CLOSED_FOLDER.findall(os.fsdecode(warnings))).difference(ignored)
    return Status(frozenset(touched), frozenset(repositories), frozenset(ignored), frozenset(staged), closed)
