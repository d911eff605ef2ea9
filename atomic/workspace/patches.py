"""Prints diffs in git's format: exactly for `git apply`, or for reading."""

import base64
import hashlib
import os
import string
import zlib
from collections.abc import Iterable

from atomic.values.secrets import hide_keys
from atomic.values.terminal import printable
from atomic.workspace.diffs import FileDiff, Hunk

_MODES = {"file": "100644", "executable": "100755", "link": "120000"}
_MOST_LISTED = 10
_SHORT_ID_DIGITS = 7
_ESCAPES = {ord('"'): '\\"', ord("\\"): "\\\\", ord("\t"): "\\t", ord("\n"): "\\n", ord("\r"): "\\r"}
_LENGTH_LETTERS = string.ascii_uppercase + string.ascii_lowercase
"""A line of a binary patch starts with the letter that says how many bytes it holds."""


def exact_patch(diffs: Iterable[FileDiff], object_format: str = "sha1") -> str:
    """Return a patch from which `git apply` makes the same bytes. Files that are too large to be stored are left out.

    Lines that are not UTF-8, or that hold control characters, are given in git's binary form. So the patch loses
    nothing as JSON, and is safe on any terminal that it is piped to. That form names contents by their ids, so
    it needs the repository's `object_format`.
    """
    parts = []
    for diff in diffs:
        if _is_plain_text(diff):
            parts += [_header(diff, _short_ids(diff)), _text(diff)]
        elif diff.form != "too_large":
            header = _header(diff, _full_ids(diff, object_format))
            parts += [header, "GIT binary patch\n", _literal(diff.data), _literal(diff.old_data)]
    return "".join(parts)


def reveals_secret(diff: FileDiff) -> bool:
    """Return whether a file's exact patch would hold a secret. The binary form has the whole file. It blocks."""
    secrets = diff.secrets()
    if _is_plain_text(diff):
        text = _text(diff)
        return hide_keys(text, also=secrets) != text
    return bool(secrets)


def readable_patch(diffs: Iterable[FileDiff]) -> str:
    """Return a patch for a person or a model. It masks secrets, and only names binary files.

    It blocks, and its result is not yet safe for a terminal.
    """
    parts = []
    for diff in diffs:
        parts.append(_header(diff, _short_ids(diff)))
        if diff.form == "text":
            parts.append(hide_keys(_text(diff), also=diff.secrets()))
        else:
            kind = "Binary" if diff.form == "binary" else "Very large"
            parts.append(f"{kind} files {' and '.join(_sides(diff))} differ\n")
    return "".join(parts)


def quoted(path: str) -> str:
    """Return a path as git prints it: in quotes and with escapes, if it has any unusual character."""
    if path.isprintable() and '"' not in path and "\\" not in path:
        return path
    return '"' + "".join(map(_escaped, os.fsencode(path))) + '"'


def listed(paths: Iterable[str]) -> str:
    """Return the first few paths on one line, and how many more there are."""
    names = list(dict.fromkeys(paths))
    text = ", ".join(map(quoted, names[:_MOST_LISTED]))
    if len(names) > _MOST_LISTED:
        text += f" and {len(names) - _MOST_LISTED:,} more"
    return text


def _escaped(byte: int) -> str:
    if byte in _ESCAPES:
        return _ESCAPES[byte]
    return chr(byte) if 0x20 <= byte < 0x7F else f"\\{byte:03o}"


def _is_plain_text(diff: FileDiff) -> bool:
    return diff.form == "text" and all(_is_plain(hunk.text) for hunk in diff.hunks)


def _is_plain(data: bytes) -> bool:
    text = data.decode(errors="surrogateescape").replace("\r\n", "\n").replace("\f", "")
    return printable(text) == text


def _sides(diff: FileDiff) -> tuple[str, str]:
    old = quoted(f"a/{diff.old_path}") if diff.before else "/dev/null"
    new = quoted(f"b/{diff.path}") if diff.after else "/dev/null"
    return old, new


def _short_ids(diff: FileDiff) -> list[str]:
    sides = (diff.before, diff.after)
    return [version.content[:_SHORT_ID_DIGITS] if version else "0" * _SHORT_ID_DIGITS for version in sides]


def _full_ids(diff: FileDiff, object_format: str) -> list[str]:
    ids = []
    for version, data in ((diff.before, diff.old_data), (diff.after, diff.data)):
        object_id = hashlib.new(object_format, b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()
        ids.append(object_id if version else "0" * len(object_id))
    return ids


def _header(diff: FileDiff, ids: list[str]) -> str:
    lines = [f"diff --git {quoted(f'a/{diff.old_path}')} {quoted(f'b/{diff.path}')}"]
    same_mode = ""
    match [_MODES[version.kind] if version else None for version in (diff.before, diff.after)]:
        case [None, new]:
            lines.append(f"new file mode {new}")
        case [old, None]:
            lines.append(f"deleted file mode {old}")
        case [old, new] if old != new:
            lines += [f"old mode {old}", f"new mode {new}"]
        case [old, _]:
            same_mode = f" {old}"
    if diff.status == "renamed":
        lines += [f"rename from {quoted(diff.old_path)}", f"rename to {quoted(diff.path)}"]
    old_id, new_id = ids
    if old_id != new_id:
        lines.append(f"index {old_id}..{new_id}{same_mode}")
    return "\n".join(lines) + "\n"


def _text(diff: FileDiff) -> str:
    if not diff.hunks:
        return ""
    # A tab marks the end of a name that has a space in it.
    old, new = (f"{side}\t" if " " in side else side for side in _sides(diff))
    return f"--- {old}\n+++ {new}\n" + "".join(map(_hunk, diff.hunks))


def _hunk(hunk: Hunk) -> str:
    old = _range(hunk.old_start, hunk.count(b" -"))
    new = _range(hunk.new_start, hunk.count(b" +"))
    heading = printable(hunk.heading.decode(errors="replace"))
    return f"@@ -{old} +{new} @@ {heading}".rstrip() + "\n" + hunk.text.decode(errors="replace")


def _range(start: int, count: int) -> str:
    return str(start) if count == 1 else f"{start},{count}"


def _literal(data: bytes) -> str:
    packed = zlib.compress(data)
    lines = [f"literal {len(data)}"]
    for start in range(0, len(packed), len(_LENGTH_LETTERS)):
        piece = packed[start : start + len(_LENGTH_LETTERS)]
        lines.append(_LENGTH_LETTERS[len(piece) - 1] + base64.b85encode(piece, pad=True).decode())
    return "\n".join(lines) + "\n\n"
