"""Reads the files of `.claude/rules/`: standing instructions that may be limited to some of a folder's files."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from atomic.agent.resources.front_matter import MarkdownFile
from atomic.values.errors import InvalidInput

_COMMA_OUTSIDE_BRACES = r",(?![^{]*\})"
_GLOB_PART = r"\*\*/|\*+|\?|\{[^{}]*\}|\[!?\w[\w-]*\]|."
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_MOST_WILDCARDS = 6
"""Each one more makes a pattern slower to try by the length of a path."""


def rule_files(folder: Path) -> list[Path]:
    """Return the rules of a folder. One that cannot be entered, as a model may name, has none."""
    rules = folder / ".claude/rules"
    return sorted(rules.rglob("*.md")) if os.path.isdir(rules) else []


def globs_of(rule: MarkdownFile) -> list[str]:
    """Return the globs in a rule's `paths`, which has none if the rule always holds. Raises `InvalidInput`."""
    written = rule.fields.get("paths") or []
    if isinstance(written, str):
        written = re.split(_COMMA_OUTSIDE_BRACES, written)
    if not isinstance(written, list) or not all(isinstance(each, str) for each in written):
        raise InvalidInput("its paths must be a list of globs.")
    globs = [each.strip() for each in written if each.strip()]
    if any(len(re.findall(r"\*+", glob)) > _MOST_WILDCARDS for glob in globs):
        raise InvalidInput(f"a glob in its paths may have {_MOST_WILDCARDS} wildcards.")
    return globs


def matches(globs: Sequence[str], path: str) -> bool:
    """Return whether a glob names this relative path, or a folder above it. One with no `/` holds at any depth."""
    for glob in globs:
        anchored = glob.removeprefix("./").strip("/") if "/" in glob.rstrip("/") else f"**/{glob.rstrip('/')}"
        if re.fullmatch(f"{_as_expression(anchored)}(?:/.*)?", path):
            return True
    return False


def _as_expression(glob: str) -> str:
    expression = ""
    for part in re.findall(_GLOB_PART, glob):
        if part in _WILDCARDS:
            expression += _WILDCARDS[part]
        elif part.startswith("{") and len(part) > 1:
            expression += f"(?:{'|'.join(map(_as_expression, part[1:-1].split(',')))})"
        elif part.startswith("[") and len(part) > 1:
            expression += _brackets_as_expression(part)
        else:
            expression += re.escape(part)
    return expression


def _brackets_as_expression(brackets: str) -> str:
    """Return an expression for a set of characters, which also matches itself: some frameworks name folders `[id]`."""
    characters = brackets.replace("!", "^")
    try:
        re.compile(characters)
    except re.error:  # In `[user-id]`, `r-i` is no range.
        return re.escape(brackets)
    return f"(?:{characters}|{re.escape(brackets)})"
