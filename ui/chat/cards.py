"""The blocks of a transcript, and how each looks."""

import json
import re
import time
from collections.abc import Iterator

import attrs

from atomic.ui.terminal.lines import Line, cells, fit, hang, paragraph, shorten, styled
from atomic.ui.widgets.markdown import Markdown, code, folded
from atomic.values.records import Json
from atomic.values.terminal import one_line

COLLAPSED_ROWS, COLLAPSED_DIFF_ROWS, MOST_TEXT = 5, 16, 200_000
_SUBJECTS = ("command", "pattern", "path", "url", "query", "action", "workflow", "task", "to")


@attrs.frozen
class Look:
    width: int
    expanded: bool = False
    thinking: bool = False
    expand_key: str = ""


@attrs.define(eq=False)
class Block:
    role: str
    """`user`, `assistant`, `thinking`, `tool`, `note`, `notice`, `output`, `table`, `printed`, `error` or `banner`."""
    text: str = ""
    title: str = ""
    """A tool's name, a message's sender, or a notice's heading."""
    style: str = ""
    arguments: str = ""
    details: Json = None
    _drawn: tuple[object, ...] = ()
    _look: Look | None = None
    _lines: list[Line] = attrs.Factory(list)
    _markdown: Markdown | None = None
    _rest_until: float = 0.0

    @property
    def stale(self) -> bool:
        return self._drawn != (self.text, self.style)

    def lines(self, look: Look) -> list[Line]:
        """Drawn again only after a change, and a block that is slow to draw less often."""
        if look != self._look or (self.stale and time.monotonic() >= self._rest_until):
            began = time.thread_time()
            self._lines, self._look, self._drawn = [*self._draw(look), []], look, (self.text, self.style)
            self._rest_until = time.monotonic() + min(1, 4 * (time.thread_time() - began))
        return self._lines

    def _draw(self, look: Look) -> list[Line]:
        width, text = look.width - 2, self.text
        match self.role:
            case "user":
                text = text if look.expanded else as_typed(text)
                rows = _head(paragraph(text[:MOST_TEXT].strip("\n"), width - 1), 20, look)
                rows = [[("muted", f"From {self.title}")], *rows] if self.title else rows
                return [styled(fit(row, look.width), "on:surface") for row in hang(("accent bold", "❯ "), rows)]
            case "assistant":
                if self._markdown is None or self._markdown.width != width:
                    self._markdown = Markdown(width)
                return hang(("", "● "), self._markdown.lines(text))
            case "thinking" if look.thinking:
                return hang(("muted", "∴ "), paragraph(text.strip(), width, "muted italics"))
            case "thinking":
                last = one_line(text[-400:].strip().rpartition("\n")[2], 400)
                return [shorten([("muted", "∴ Thinking  "), ("faint italics", last)], look.width)]
            case "tool":
                return self._tool(look)
            case "notice":
                edge = (self.style, "▎ ")
                rows = _head(paragraph(text, width, "muted"), 8, look) if text else []
                return hang(edge, [*paragraph(self.title, width, f"{self.style} bold"), *rows], edge)
            case "output":
                return hang(("", "  "), [row for line in text.split("\n") for row in _reflowed(line, width)])
            case "table":
                pairs = [row.partition("\t")[::2] for row in text.split("\n")]
                column = 2 + max(len(name) for name, _ in pairs)
                marks = ((("accent", f"  {name:<{column}}"), about) for name, about in pairs)
                return [row for name, about in marks for row in hang(name, paragraph(about, width - column, "muted"))]
            case "printed":
                return hang(("faint", "┆ "), _tail(text, width, look), ("faint", "┆ "))
            case "error":
                return hang(("error", "✗ "), paragraph(text, width, "error"))
            case "banner":
                return [[], [("accent bold", "∀ Atomic")], *hang(("", "  "), paragraph(text, width, "muted"))]
            case _:
                return hang(("", "  "), _head(paragraph(text, width, "muted"), 8, look))

    def _tool(self, look: Look) -> list[Line]:
        width, arguments = look.width - 4, _parsed(self.arguments)
        subject = " ".join(str(arguments[name]) for name in _SUBJECTS if arguments.get(name))
        subject = subject or next(_texts(arguments), self.arguments if arguments else "")
        mark = {"error": "✗ ", "success": "✓ "}.get(self.style, "○ ")
        head = [(self.style or "accent", mark), ("bold", self.title), ("muted", f"  {one_line(subject, 400)}")]
        rows: list[Line] = []
        if look.expanded and (len(arguments) > 1 or len(subject) > width - len(self.title) or "\n" in subject):
            for name, value in arguments.items():
                shown = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                rows += code(f"{name}: {shown}"[:MOST_TEXT], "", width)
        if isinstance(self.details, dict) and (patch := self.details.get("diff")):
            rows += _head(diff(str(patch), width), COLLAPSED_DIFF_ROWS, look)
        elif self.title == "read" and self.style == "success" and not look.expanded:
            rows.append(_more(f"{len(self.text.splitlines()):,} lines", look))
        elif self.text.strip():
            rows += _tail(self.text, width, look, "error" if self.style == "error" else "muted")
        return [shorten(head, look.width), *hang(("faint", "  ╰ "), rows)]


def as_typed(message: str) -> str:
    """With the command in place of the skill that it brought in."""
    return re.sub(r'(?s)\A<skill name="([^"\n]+)" folder="[^\n]*">\n.*\n</skill>\n*', r"/skill:\1 ", message)


def _reflowed(line: str, width: int) -> list[Line]:
    """A table's row that is too wide gives up its columns, and hangs."""
    if cells(line) <= width:
        return [[("", line)]]
    first, *rest = paragraph(re.sub(r"(?<=\S) {3,}", "  ", line), width - 2)
    return [first, *([("", "  "), *styled(row, "muted")] for row in rest)]


def _parsed(arguments: str) -> dict[str, Json]:
    try:
        parsed = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        parsed = arguments
    return parsed if isinstance(parsed, dict) else {"arguments": parsed}


def _texts(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)


def _more(what: str, look: Look) -> Line:
    return [("muted", what), ("faint", look.expand_key and f" · {look.expand_key}{' to expand' * (look.width > 50)}")]


def _head(rows: list[Line], most: int, look: Look) -> list[Line]:
    if look.expanded or len(rows) <= most + 1:
        return rows
    return [*rows[:most], _more(f"… {len(rows) - most:,} more lines", look)]


def _tail(text: str, width: int, look: Look, style: str = "muted") -> list[Line]:
    lines = text[-MOST_TEXT:].strip("\n").split("\n")
    if look.expanded:
        cut: list[Line] = [[("warning", "… [truncated]")]] if len(text) > MOST_TEXT else []
        return cut + [row for line in lines for row in folded([(style, line)], width)]
    rows = [row for line in lines[-COLLAPSED_ROWS:] for row in folded([(style, line[-6 * width :])], width)]
    hidden = max(len(rows), len(lines)) > COLLAPSED_ROWS
    count = f"{len(lines):,} lines" if len(lines) > COLLAPSED_ROWS else f"{len(text):,} characters"
    return [_more(f"… {count} in all", look), *rows[-COLLAPSED_ROWS:]] if hidden else rows


def diff(patch: str, width: int) -> list[Line]:
    """A unified diff of one file, with the number of each line."""
    rows: list[Line] = []
    old = new = None
    for line in patch.removesuffix("\n").split("\n"):
        words = line.split(" ", 3)
        if words[0] == "@@" and len(words) == 4 and all(w[1:].partition(",")[0].isdecimal() for w in words[1:3]):
            old, new = (int(word[1:].partition(",")[0]) for word in words[1:3])
            rows += [[("faint", "   ⋮")]] if rows else []
        elif old is not None and new is not None:
            sign = line[:1]
            style, fill = {"+": ("success", "on:added"), "-": ("error", "on:removed")}.get(sign, ("muted", ""))
            number = f"{old if sign == '-' else new:>4} " if sign in "+- " else "     "
            old, new = old + (sign in "- "), new + (sign in "+ ")
            parts = folded([(style, line.removesuffix("\r"))], width - 5)
            rows += hang(("faint", number), [styled(fit(part, width - 5), fill) for part in parts])
    return rows or code(patch, "diff", width)
