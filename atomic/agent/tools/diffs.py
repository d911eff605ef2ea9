"""What a change did to a file, for people to read."""

import difflib
import io
import re
from collections.abc import Iterable

from atomic.agent.tools.truncation import clip, first_page
from atomic.values import limits

_CONTEXT = 3


def _shared(old: list[bytes], new: list[bytes]) -> int:
    return next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))


def _marked(marks: Iterable[str], lines: list[bytes]) -> list[str]:
    return [mark + line.decode(errors="replace") for mark, line in zip(marks, lines, strict=False)]


def unified_diff(name: str, before: bytes, after: bytes) -> str:
    """A bounded diff. difflib is quadratic, so it sees only the changed region, and only the start of a huge one."""
    old, new = io.BytesIO(before).readlines(), io.BytesIO(after).readlines()
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    start = max(head - _CONTEXT, 0)
    changed = [side[head : len(side) - tail] for side in (old, new)]
    # A mark of its own makes each line around the region match only itself, and so stay context.
    above, below = _marked("abc", old[start:head]), _marked("xyz", old[len(old) - tail :])
    old_text, new_text = ([*above, *_marked("=" * limits.TOOL_RESULT_LINES, lines), *below] for lines in changed)

    def finish(line: str) -> str:
        if line.startswith("@@"):
            return re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + start), line.rstrip())
        text = clip(line[0] + line[2:].removesuffix("\n"), 2000)
        return text if line.endswith("\n") else f"{text}\n\\ No newline at end of file"

    hunks = list(difflib.unified_diff(old_text, new_text, n=_CONTEXT))[2:]
    page, more = first_page(map(finish, hunks), limits.TOOL_RESULT_LINES)
    if more or max(map(len, changed)) > limits.TOOL_RESULT_LINES:
        page.append("[The rest of the diff is left out.]")
    return "\n".join([f"--- a/{name}", f"+++ b/{name}", *page, ""]) if page else ""
