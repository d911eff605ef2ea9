"""The places where a search did not look, as ripgrep reports them on standard error under `--debug`."""

import os
import re
from pathlib import Path
from typing import BinaryIO

import attrs

from atomic.agent.tools.truncation import clip
from atomic.agent.tools.workspace import Workspace
from atomic.sandbox.policy import real

_PASSED_OVER = re.compile(
    rb"rg: DEBUG\|[^ ]* ignoring (\./.*?): (Ignore\(IgnoreMatch\((?:Gitignore|Override)|failed to pass haystack filter)"
)
_UNREADABLE = re.compile(rb"rg: (\.(?:/.*?)?): (?:IO error for operation on .*: )?([^:]*) \(os error \d+\)")
_MOST_NAMED = 10
_MOST_ERROR_LINES = 40


@attrs.define
class Skipped:
    """Collects what one search of `folder` left out."""

    workspace: Workspace
    folder: Path
    errors: list[str] = attrs.Factory(list)
    """The lines of ripgrep's other complaints, such as a bad pattern."""
    _ignored: list[bytes] = attrs.Factory(list)
    _unmatched: list[bytes] = attrs.Factory(list)
    """What the glob left out. A link among these may lead to a folder with files that match."""
    _irregular: list[bytes] = attrs.Factory(list)
    """What matched the glob, but is a link, a pipe or a device."""
    _unreadable: list[tuple[bytes, str]] = attrs.Factory(list)

    def read(self, log: BinaryIO) -> None:
        """Take in the file to which ripgrep wrote its standard error. It blocks."""
        log.seek(0)
        for line in log:
            if not line.endswith(b"\n"):
                break  # The search was stopped in the middle of this line.
            line = line[:-1]
            if passed := _PASSED_OVER.match(line):
                if passed[2].endswith(b"Gitignore") or passed[1].endswith(b"/.git"):
                    self._ignored.append(passed[1])
                elif passed[2].endswith(b"Override"):
                    self._unmatched.append(passed[1])
                else:
                    self._irregular.append(passed[1])
            elif unreadable := _UNREADABLE.fullmatch(line):
                self._unreadable.append((unreadable[1], unreadable[2].decode(errors="replace")))
            elif not line.startswith(b"rg: DEBUG|") and len(self.errors) < _MOST_ERROR_LINES:
                self.errors.append(line.decode(errors="replace"))

    def linked_files(self) -> list[str]:
        """Return the links to files whose own names match the glob. It blocks."""
        return [self.workspace.show(path) for path in self._visible(self._irregular) if os.path.isfile(path)]

    def notes(self, *, found_nothing: bool, files_listed: bool) -> list[str]:
        """Return a line for each reason why something was not searched. It blocks.

        What every search leaves out is named only if it `found_nothing`. `files_listed` says that the result already
        has the `linked_files`.
        """
        # Plain bytes, because there is one of these for nearly every file in a large tree.
        root = os.fsencode(self.folder) + b"/"
        unmatched_links = self._visible([name for name in self._unmatched if os.path.islink(root + name)])
        links = [path for path in (*unmatched_links, *self._visible(self._irregular)) if os.path.isdir(path)]
        if not files_listed:
            links += [path for path in self._visible(self._irregular) if os.path.isfile(path)]
        if not found_nothing:
            links = [path for path in links if not real(path).is_relative_to(self.folder)]
        unreadable = [
            f"{self._name(path)} ({reason})" for name, reason in self._unreadable for path in self._visible([name])
        ]
        notes = [
            _note("hidden by the sandbox", [self._name(path) for path in self.workspace.hidden_in(self.folder)]),
            _note("unreadable", unreadable),
            _note("symbolic links; give one as path", [self._name(path) for path in links]),
        ]
        if found_nothing:
            # The shallowest come first, so that node_modules is not crowded out by each package's __pycache__.
            ignored = self._visible(sorted(self._ignored, key=lambda name: name.count(b"/")))
            notes.append(_note("ignored; give one as path, or set includeIgnored", list(map(self._name, ignored))))
        return [note for note in notes if note]

    def _visible(self, names: list[bytes]) -> list[Path]:
        paths = (self.folder / os.fsdecode(name) for name in names)
        return [path for path in paths if self.workspace.may_read(path)]

    def _name(self, path: Path) -> str:
        return clip(self.workspace.show(path), 200)


def _note(reason: str, names: list[str]) -> str:
    if not names:
        return ""
    listed = ", ".join(names[:_MOST_NAMED])
    if len(names) > _MOST_NAMED:
        listed += f" and {len(names) - _MOST_NAMED:,} more"
    return f"[Not searched ({reason}): {listed}]"
