"""What a change did to a file, for people to read."""

import difflib
import io
import re

from atomic.agent.tools.truncation import clip, first_page
from atomic.values import limits

_CONTEXT_LINES = 3
_WIDEST_LINE = 2000


def unified_diff(name: str, before: bytes, after: bytes) -> str:
    """Return a unified diff of limited length, or an empty string if nothing changed.

    difflib takes quadratic time, so it is given only the changed region, and only the start of a huge one.
    """
    old = io.BytesIO(before).readlines()
    new = io.BytesIO(after).readlines()
    head = _common_prefix_length(old, new)
    tail = _common_prefix_length(old[head:][::-1], new[head:][::-1])
    old_changed = old[head : len(old) - tail]
    new_changed = new[head : len(new) - tail]
    start = max(head - _CONTEXT_LINES, 0)

    # Each line around the region gets a tag of its own, so that it matches only itself and stays context.
    above = _tagged("abc", old[start:head])
    below = _tagged("xyz", old[len(old) - tail :])
    region_tags = "=" * limits.TOOL_RESULT_LINES
    old_text = [*above, *_tagged(region_tags, old_changed), *below]
    new_text = [*above, *_tagged(region_tags, new_changed), *below]

    hunks = list(difflib.unified_diff(old_text, new_text, n=_CONTEXT_LINES))[2:]  # The first two lines name the files.
    page, more = first_page((_display_line(line, start) for line in hunks), limits.TOOL_RESULT_LINES)
    if more or max(len(old_changed), len(new_changed)) > limits.TOOL_RESULT_LINES:
        page.append("[The rest of the diff is left out.]")
    if not page:
        return ""
    return "\n".join([f"--- a/{name}", f"+++ b/{name}", *page, ""])


def _common_prefix_length(old: list[bytes], new: list[bytes]) -> int:
    for index, (old_line, new_line) in enumerate(zip(old, new, strict=False)):
        if old_line != new_line:
            return index
    return min(len(old), len(new))


def _tagged(tags: str, lines: list[bytes]) -> list[str]:
    """Return the lines as text, each after one character of `tags`. Lines beyond the last tag are dropped."""
    return [tag + line.decode(errors="replace") for tag, line in zip(tags, lines, strict=False)]


def _display_line(line: str, skipped_lines: int) -> str:
    """Return a line of difflib's output without its tag, or a hunk's header with the file's real line numbers."""
    if line.startswith("@@"):
        return re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + skipped_lines), line.rstrip())
    text = clip(line[0] + line[2:].removesuffix("\n"), _WIDEST_LINE)
    if line.endswith("\n"):
        return text
    return f"{text}\n\\ No newline at end of file"
