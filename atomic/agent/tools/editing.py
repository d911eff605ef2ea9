"""The `write` and `edit` tools."""

import difflib
import heapq
import re
from pathlib import Path

import msgspec

from atomic.agent.tools.diffs import unified_diff
from atomic.agent.tools.file_access import FileAccess, open_file, replace_file
from atomic.agent.tools.file_text import (
    FormLost,
    check_secrets_survive,
    hidden_content,
    in_form_of,
    not_text,
    refuse_copied_mark,
)
from atomic.agent.tools.protocol import Call, Output, ToolError
from atomic.agent.tools.seen import Seen, knowledge
from atomic.agent.tools.truncation import clip
from atomic.values import limits
from atomic.values.secrets import MARK

_LOOK_AHEAD = 1000  # For the ending of a matched line. Unbounded, one huge line would take quadratic time.
_NEWLINE = rb"(?:\r\n|(?<!\r)\n)"
_REFUSAL_BY_KNOWLEDGE = {
    "none": "already exists, and may hold someone's work. Read it, and then write it in a later turn.",
    "stale": "has changed since you read it. Read it again, and keep the changes that are not yours.",
    "part": "has lines that you have not read. Read the rest, or change a part with edit.",
}


class Editing(msgspec.Struct, frozen=True):
    """The tools that change files. The model is sent each method's docstring."""

    files: FileAccess

    def write(
        self,
        call: Call,
        path: str,
        content: str,
    ) -> Output:
        """Create a file and its folders, or replace one that you have read whole."""
        data = content.encode(errors="replace")
        with self.files.changing(path) as real:
            name = self.files.show(real)
            existed = real.exists()
            before = _content(real) if existed else b""
            after = data
            if before and before != data:
                after = _rewritten(call, name, before, content)
            if MARK.encode() not in before:
                refuse_copied_mark(content, call.messages)
            replace_file(real, after)
        text = f"Replaced {path}." if existed else f"Created {path}."
        if after != data:
            text += " Its line endings, the way it ends and any byte order mark are as they were."
        return _report(text, name, before, after, known=True)

    def edit(
        self,
        call: Call,
        path: str,
        old_text: str,
        new_text: str,
        replace_all: bool = False,
    ) -> Output:
        """Replace text in a file that you have read. oldText must match exactly, and once unless replaceAll is set."""
        if not old_text:
            raise ToolError("oldText is empty. To create a file or replace all of it, use write.")
        if old_text == new_text:
            raise ToolError("oldText and newText are the same, so there is nothing to change.")
        with self.files.changing(path) as real:
            before = _content(real)
            if len(before) > limits.EDITED_FILE_BYTES:
                raise ToolError(f"{path} is over {limits.EDITED_FILE_BYTES // 2**20} MiB. Change it with a command.")
            if problem := not_text(before):
                raise ToolError(f"Nothing was changed, because {path} {problem}")
            after, count = _replace(before, old_text, new_text, replace_all)
            check_secrets_survive(before.decode(), after.decode(), removed=[old_text] * count)
            if MARK.encode() not in before:
                refuse_copied_mark(new_text, call.messages)
            replace_file(real, after)
        name = self.files.show(real)
        text = f"Edited {path} in {count} places." if count > 1 else f"Edited {path}."
        knew_whole_file = knowledge(call.messages, name, before) == "whole"
        return _report(text, name, before, after, known=knew_whole_file)


def _report(text: str, name: str, before: bytes, after: bytes, *, known: bool) -> Output:
    """Return the result of a change. `known` says that the agent knows all of the new content without reading it."""
    details = {"path": name, "diff": unified_diff(name, before, after)}
    if known:
        details |= Seen.of(name, after).as_details()
    return Output.of(text, details=details)


def _rewritten(call: Call, name: str, before: bytes, content: str) -> bytes:
    """Return the bytes that replace an existing file, or refuse if they would lose what the agent has not seen."""
    refusal = f"Nothing was written, because {name}"
    if len(before) > limits.REWRITTEN_FILE_BYTES:
        raise ToolError(
            f"{refusal} is over {limits.REWRITTEN_FILE_BYTES // 2**20} MiB. Change it with edit or a command."
        )
    if hidden := hidden_content(before):
        raise ToolError(f"{refusal} {hidden}")
    text = before.decode()
    known = knowledge(call.messages, name, before)
    if known != "whole":
        longest_line = max(map(len, text.replace("\r\n", "\n").split("\n")))
        if longest_line > limits.READ_LINE_CHARACTERS:
            raise ToolError(
                f"{refusal} has a line that is too long for read to show. Change it with edit or a command."
            )
        raise ToolError(f"{refusal} {_REFUSAL_BY_KNOWLEDGE[known]}")
    try:
        return in_form_of(text, content).encode(errors="replace")
    except FormLost as problem:
        raise ToolError(f"{refusal} {problem}") from None


def _content(path: Path) -> bytes:
    """Return a file's bytes. Of a file that is too large to edit, return just enough to show that."""
    with open_file(path) as file:
        return file.read(min(path.stat().st_size, limits.EDITED_FILE_BYTES) + 1)


def _split_lines(text: str) -> list[bytes]:
    return re.split(_NEWLINE, text.encode(errors="replace"))


def _replace(data: bytes, old: str, new: str, everywhere: bool) -> tuple[bytes, int]:
    """Return the data with `old` replaced by `new`, and the number of replacements.

    Either kind of line ending matches the other, and all other bytes stay as they are. Raises `ToolError` if `old` is
    missing, or occurs twice without `everywhere`.
    """
    pattern = re.compile(_NEWLINE.join(map(re.escape, _split_lines(old))))
    first = pattern.search(data)
    if not first and MARK in old:
        raise ToolError(f"oldText is not in the file, where {MARK} stands for a secret. Match only the text beside it.")
    if not first:
        raise ToolError(f"oldText is not in the file, so nothing was changed.{_advice_on_mismatch(data, old)}")
    second = None if everywhere else pattern.search(data, first.start() + 1)
    if second:
        one, other = (data.count(b"\n", 0, match.start()) + 1 for match in (first, second))
        raise ToolError(
            f"oldText occurs more than once, first at lines {one} and {other}, so nothing was changed."
            " Include more of the lines around it, or set replaceAll."
        )
    lines = _split_lines(new)
    mostly_crlf = 2 * data.count(b"\r\n") > data.count(b"\n")

    def replacement(match: re.Match[bytes]) -> bytes:
        if 0 < match[0].count(b"\r\n") < match[0].count(b"\n"):
            raise ToolError(
                "oldText covers lines that end in CRLF and lines that end in LF, so nothing was changed."
                " Edit fewer lines at a time."
            )
        line_end = data.find(b"\n", match.start(), match.end() + _LOOK_AHEAD)
        uses_crlf = mostly_crlf if line_end < 0 else data.endswith(b"\r", 0, line_end)
        ending = b"\r\n" if uses_crlf else b"\n"
        return ending.join(lines)

    return pattern.subn(replacement, data)


def _advice_on_mismatch(data: bytes, old: str) -> str:
    """Return a sentence with the lines that the model most likely meant by `old`, which saves it a turn."""
    lines = data.decode("utf-8-sig", "replace").split("\n")
    wanted = old.split("\n")
    longest = max(wanted, key=lambda line: len(line.strip()))
    position = _most_similar_line(lines, longest)
    if position is None:
        return " Read the file again."
    start = max(position - wanted.index(longest), 0)
    stop = start + min(len(wanted), 30)
    advice = [" Compare it, whitespace too, with:"]
    for number, line in enumerate(lines[start:stop], start + 1):
        text = clip(line.rstrip("\r"), 500)
        advice.append(f"{number}\t{text}")
    return "\n".join(advice)


def _most_similar_line(lines: list[str], wanted: str) -> int | None:
    """Return the index of the line that is most like `wanted`, or `None` if none is close."""
    # difflib is slow, so it compares only the starts of the lines that share the most words with the wanted one.
    starts = [line.strip()[:200] for line in lines[:20_000]]
    wanted = wanted.strip()[:200]
    if not wanted:
        return None
    if wanted in starts:
        return starts.index(wanted)
    words = set(re.findall(r"\w+", wanted))
    likely = heapq.nlargest(200, starts, key=lambda line: len(words.intersection(re.findall(r"\w+", line))))
    close = difflib.get_close_matches(wanted, likely, 1)
    if not close:
        return None
    return starts.index(close[0])
