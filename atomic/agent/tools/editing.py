"""The `write` and `edit` tools."""

import difflib
import heapq
import re
from pathlib import Path
from typing import Annotated

import attrs

from atomic.agent.tools.diffs import unified_diff
from atomic.agent.tools.limits import clip
from atomic.agent.tools.protocol import Output, ToolError
from atomic.agent.tools.workspace import Workspace, open_file, replace_file

LARGEST_FILE = 64 * 2**20
_LOOK_AHEAD = 1000  # For the ending of a matched line. Unbounded, one huge line would take quadratic time.
_NEWLINE = rb"(?:\r\n|(?<!\r)\n)"


@attrs.frozen
class Editing:
    workspace: Workspace

    def write(
        self,
        path: Annotated[str, "Absolute, or relative to the working folder."],
        content: Annotated[str, "The whole file."],
    ) -> Output:
        """Create a file, with any missing folders, or replace all of one. To change a part, use edit."""
        data = content.encode(errors="replace")
        with self.workspace.changing(path) as real:
            before = _content(real) if real.exists() else None
            replace_file(real, data)
        return self._report(f"{'Created' if before is None else 'Replaced'} {path}.", real, before or b"", data)

    def edit(
        self,
        path: Annotated[str, "Absolute, or relative to the working folder."],
        old_text: Annotated[str, "Exactly as in the file, with its indentation and without line numbers."],
        new_text: Annotated[str, "What takes its place."],
        replace_all: Annotated[bool, "Replace every occurrence."] = False,
    ) -> Output:
        """Replace text in a file. Read it first. oldText must occur exactly once, unless replaceAll is set."""
        if not old_text:
            raise ToolError("oldText is empty. To create a file or replace all of it, use write.")
        if old_text == new_text:
            raise ToolError("oldText and newText are the same, so there is nothing to change.")
        with self.workspace.changing(path) as real:
            before = _content(real)
            if len(before) > LARGEST_FILE:
                raise ToolError(f"{path} is over {LARGEST_FILE // 2**20} MiB. Change it with a command.")
            after, count = _replace(before, old_text, new_text, replace_all)
            replace_file(real, after)
        return self._report(f"Edited {path}{f' in {count} places' if count > 1 else ''}.", real, before, after)

    def _report(self, text: str, path: Path, before: bytes, after: bytes) -> Output:
        name = self.workspace.show(path)
        return Output.of(text, details={"path": name, "diff": unified_diff(name, before, after)})


def _content(path: Path) -> bytes:
    with open_file(path) as file:
        return file.read(min(path.stat().st_size, LARGEST_FILE) + 1)


def _split(text: str) -> list[bytes]:
    return re.split(_NEWLINE, text.encode(errors="replace"))


def _replace(data: bytes, old: str, new: str, everywhere: bool) -> tuple[bytes, int]:
    """Works on bytes, so that all else stays as it is. Either kind of line ending matches the other."""
    pattern = re.compile(_NEWLINE.join(map(re.escape, _split(old))))
    first = pattern.search(data)
    if not first:
        raise ToolError(f"oldText is not in the file, so nothing was changed.{_nearest(data, old)}")
    if not everywhere and (second := pattern.search(data, first.start() + 1)):
        one, other = (data.count(b"\n", 0, match.start()) + 1 for match in (first, second))
        raise ToolError(
            f"oldText occurs more than once, first at lines {one} and {other}, so nothing was changed."
            " Include more of the lines around it, or set replaceAll."
        )
    lines = _split(new)
    usual = b"\r\n" if 2 * data.count(b"\r\n") > data.count(b"\n") else b"\n"

    def replacement(match: re.Match[bytes]) -> bytes:
        end = data.find(b"\n", match.start(), match.end() + _LOOK_AHEAD)
        return (usual if end < 0 else b"\r\n" if data.endswith(b"\r", 0, end) else b"\n").join(lines)

    return pattern.subn(replacement, data)


def _nearest(data: bytes, old: str) -> str:
    """Shows the lines that the model most likely meant, which saves it a turn."""
    lines, wanted = data.decode("utf-8-sig", "replace").split("\n"), old.split("\n")
    keys = [line.strip()[:200] for line in lines[:20_000]]
    anchor = max(wanted, key=lambda line: len(line.strip()))
    key = anchor.strip()[:200]
    words = set(re.findall(r"\w+", key))
    likely = heapq.nlargest(200, keys, key=lambda line: len(words.intersection(re.findall(r"\w+", line))))
    close = [key] if key in keys else difflib.get_close_matches(key, likely, 1)
    if not key or not close:
        return " Read the file again."
    start = max(keys.index(close[0]) - wanted.index(anchor), 0)
    shown = enumerate(lines[start : start + min(len(wanted), 30)], start + 1)
    return " Compare it, whitespace too, with:\n" + "\n".join(f"{n}\t{clip(t.rstrip(chr(13)), 500)}" for n, t in shown)
