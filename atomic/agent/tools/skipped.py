"""The places where a search did not look, as ripgrep reports them on standard error under `--debug`."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from atomic.agent.tools.file_access import FileAccess
from atomic.agent.tools.truncation import clip
from atomic.sandbox.policy import real

_PASSED_OVER = re.compile(
    rb"rg: DEBUG\|[^ ]* ignoring (\./.*?): (Ignore\(IgnoreMatch\((?:Gitignore|Override)|failed to pass haystack filter)"
)
_UNREADABLE = re.compile(rb"rg: (\.(?:/.*?)?): (?:IO error for operation on .*: )?([^:]*) \(os error \d+\)")
_MOST_NAMED = 10
_MOST_ERROR_LINES = 40


class Skipped(msgspec.Struct):
    """Collects what one search of `folder` left out."""

    files: FileAccess
    folder: Path
    selects_files: bool
    """Whether a glob names the files to search. ripgrep then searches those even if they are ignored."""
    errors: list[str] = msgspec.field(default_factory=list)
    """The lines of ripgrep's other complaints, such as a bad pattern."""
    _ignored: list[bytes] = msgspec.field(default_factory=list)
    _folder_links: list[bytes] = msgspec.field(default_factory=list)
    _irregular: list[bytes] = msgspec.field(default_factory=list)
    """The links to files, the pipes and the devices, apart from the links that the glob leaves out."""
    _unreadable: list[tuple[bytes, str]] = msgspec.field(default_factory=list)
    _utf_16: list[bytes] = msgspec.field(default_factory=list)

    def read_errors(self, log: BinaryIO) -> None:
        """Take in the standard error of the search itself. It blocks."""
        for line in _whole_lines(log):
            if unreadable := _UNREADABLE.fullmatch(line):
                self._unreadable.append((unreadable[1], unreadable[2].decode(errors="replace")))
            elif len(self.errors) < _MOST_ERROR_LINES:
                self.errors.append(line.decode(errors="replace"))

    def read_walk(self, log: BinaryIO) -> None:
        """Take in the debug log of a walk without the glob. It blocks."""
        for name, cause in _passed_over(log):
            path = self.folder / os.fsdecode(name)
            if cause.startswith(b"failed"):
                self._irregular.append(name)
            elif not self.selects_files or os.path.isdir(path):
                self._ignored.append(name)
            elif os.path.islink(path):
                self._irregular.append(name)

    def find_links_to_folders(self) -> None:
        """Look for links to folders, of which ripgrep logs nothing, in all that is not ignored. It blocks."""
        root = os.fsencode(self.folder) + b"/"
        ignored = set(self._ignored)
        folders = [b"."]
        while folders:
            with contextlib.suppress(OSError), os.scandir(root + folders.pop()) as entries:
                for entry in entries:
                    if entry.is_file(follow_symlinks=False):
                        continue
                    name = entry.path.removeprefix(root)
                    if name not in ignored and os.path.isdir(entry.path):
                        if entry.is_symlink():
                            self._folder_links.append(name)
                        else:
                            folders.append(name)

    def folders_to_match_again(self) -> list[str]:
        """Return the folders that hold a link to a file, which matters only if it matches the glob. It blocks."""
        names = map(os.fsdecode, self._irregular)
        return sorted({os.path.dirname(name) for name in names if os.path.isfile(self.folder / name)})

    def read_unmatched(self, log: BinaryIO) -> None:
        """Take in the debug log of a listing with the glob, and forget the links to files that it left out."""
        unmatched = {name for name, cause in _passed_over(log) if cause.endswith(b"Override")}
        self._irregular = [name for name in self._irregular if name not in unmatched]

    def add_utf_16(self, names: list[bytes]) -> None:
        """Note files that seem to be UTF-16 without a byte order mark."""
        self._utf_16 += names

    def linked_files(self) -> list[str]:
        """Return the links to files whose own names match the glob. It blocks."""
        return [self.files.show(path) for path in self._visible(self._irregular) if os.path.isfile(path)]

    def notes(self, *, found_nothing: bool, files_listed: bool) -> list[str]:
        """Return a line for each reason why something was not searched. It blocks.

        What every search leaves out is named only if it `found_nothing`. `files_listed` says that the result already
        has the `linked_files`.
        """
        links = self._visible(sorted(self._folder_links))
        if not files_listed:
            links += [path for path in self._visible(self._irregular) if os.path.isfile(path)]
        if not found_nothing:
            links = [path for path in links if not real(path).is_relative_to(self.folder)]
        unreadable = [
            f"{self._name(path)} ({reason})" for name, reason in self._unreadable for path in self._visible([name])
        ]
        notes = [
            _note("hidden by the sandbox", [self._name(path) for path in self.files.hidden_in(self.folder)]),
            _note("unreadable", unreadable),
            _note("symbolic links; give one as path", [self._name(path) for path in links]),
            _note("seems to be UTF-16; use iconv", [self._name(path) for path in self._visible(self._utf_16)]),
        ]
        if found_nothing:
            # The shallowest come first, so that node_modules is not crowded out by each package's __pycache__.
            ignored = self._visible(sorted(self._ignored, key=lambda name: name.count(b"/")))
            notes.append(_note("ignored; give one as path, or set includeIgnored", list(map(self._name, ignored))))
        return [note for note in notes if note]

    def _visible(self, names: list[bytes]) -> list[Path]:
        paths = (self.folder / os.fsdecode(name) for name in names)
        return [path for path in paths if self.files.may_read(path)]

    def _name(self, path: Path) -> str:
        return clip(self.files.show(path), 200)


def _whole_lines(log: BinaryIO) -> Iterator[bytes]:
    """Yield a log's lines, without a last one that was cut when ripgrep was stopped."""
    log.seek(0)
    for line in log:
        if line.endswith(b"\n"):
            yield line[:-1]


def _passed_over(log: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    """Yield each name that a debug log says was left out, with ripgrep's words for the cause."""
    for line in _whole_lines(log):
        if passed := _PASSED_OVER.match(line):
            yield passed[1], passed[2]


def _note(reason: str, names: list[str]) -> str:
    if not names:
        return ""
    listed = ", ".join(names[:_MOST_NAMED])
    if len(names) > _MOST_NAMED:
        listed += f" and {len(names) - _MOST_NAMED:,} more"
    return f"[Not searched ({reason}): {listed}]"
