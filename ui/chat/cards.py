"""The blocks of a transcript, and how each looks."""

import json
import re
import time

import attrs

from atomic.ui.chat.workflow_cards import reply_rows
from atomic.ui.terminal.lines import Line, cells, fit, hang, paragraph, shorten, styled
from atomic.ui.widgets.diffs import patch_rows
from atomic.ui.widgets.markdown import Markdown, code
from atomic.ui.widgets.output import last_output_rows, output_rows
from atomic.ui.widgets.values import MOST_TEXT, laid_out
from atomic.values.records import Json
from atomic.values.terminal import one_line

_COLLAPSED_OUTPUT_ROWS = 5
_COLLAPSED_NOTE_ROWS = 8
_COLLAPSED_RESULT_ROWS = 12
_COLLAPSED_DIFF_ROWS = 16
_COLLAPSED_MESSAGE_ROWS = 20
_SUBJECT_ARGUMENTS = ("command", "pattern", "path", "url", "query", "action", "workflow", "task", "to")
"""The arguments that best say what a tool call is about."""
_TOOL_MARKS = {"error": "✗ ", "success": "✓ ", "": "○ "}


@attrs.frozen
class DrawOptions:
    """All that decides how a block is drawn, apart from its content."""

    width: int
    expanded: bool = False
    thinking: bool = False
    """Whether thoughts are shown in full."""
    expand_key: str = ""


@attrs.define(eq=False)
class TranscriptBlock:
    """One message, tool call or notice of a transcript. It keeps the lines that it last drew."""

    role: str
    """`user`, `assistant`, `thinking`, `tool`, `note`, `notice`, `output`, `table`, `printed`, `error` or `banner`."""
    text: str = ""
    title: str = ""
    """A tool's name, a message's sender, or a notice's heading."""
    style: str = ""
    """A notice's colour, or for a tool call with a result, `success` or `error`."""
    arguments: str = ""
    details: Json = None
    """The details of a tool call's result, or the result of the run that a notice is about."""
    _lines: list[Line] = attrs.Factory(list)
    _drawn_content: tuple[str, str] | None = None
    _drawn_with: DrawOptions | None = None
    _next_draw_at: float = 0.0
    _markdown: Markdown | None = None

    @property
    def stale(self) -> bool:
        """Whether the block has changed since it was last drawn."""
        return self._drawn_content != (self.text, self.style)

    def lines(self, options: DrawOptions) -> list[Line]:
        """Return the block's lines and a blank one. It is drawn again only after a change, and if slow, less often."""
        if options != self._drawn_with or (self.stale and time.monotonic() >= self._next_draw_at):
            began = time.thread_time()
            self._lines = [*self._draw(options), []]
            self._drawn_with = options
            self._drawn_content = (self.text, self.style)
            self._next_draw_at = time.monotonic() + min(1, 4 * (time.thread_time() - began))
        return self._lines

    def _draw(self, options: DrawOptions) -> list[Line]:
        width = options.width - 2
        text = self.text
        match self.role:
            case "user":
                return self._draw_message(options)
            case "assistant":
                if self._markdown is None or self._markdown.width != width:
                    self._markdown = Markdown(width)
                return hang(("", "● "), self._markdown.lines(text))
            case "thinking" if options.thinking:
                return hang(("muted", "∴ "), paragraph(text.strip(), width, "muted italics"))
            case "thinking":
                last_line = one_line(text[-400:].strip().rpartition("\n")[2], 400)
                return [shorten([("muted", "∴ Thinking  "), ("faint italics", last_line)], options.width)]
            case "tool":
                return self._draw_call(options)
            case "notice":
                rows = paragraph(self.title, width, f"{self.style} bold")
                if self.details is not None:
                    rows += _first_rows(laid_out(self.details, width), _COLLAPSED_RESULT_ROWS, options)
                if text:
                    rows += _first_rows(paragraph(text, width, "muted"), _COLLAPSED_NOTE_ROWS, options)
                edge = (self.style, "▎ ")
                return hang(edge, rows, edge)
            case "output":
                return hang(("", "  "), [row for line in text.split("\n") for row in _reflowed(line, width)])
            case "table":
                return _two_columns(text, width)
            case "printed":
                return hang(("faint", "┆ "), _last_rows(text, width, options), ("faint", "┆ "))
            case "error":
                return hang(("error", "✗ "), paragraph(text, width, "error"))
            case "banner":
                return [[], [("accent bold", "∀ Atomic")], *hang(("", "  "), paragraph(text, width, "muted"))]
            case _:
                return hang(("", "  "), _first_rows(paragraph(text, width, "muted"), _COLLAPSED_NOTE_ROWS, options))

    def _draw_message(self, options: DrawOptions) -> list[Line]:
        text = self.text if options.expanded else as_typed(self.text)
        rows = paragraph(text[:MOST_TEXT].strip("\n"), options.width - 3)
        rows = _first_rows(rows, _COLLAPSED_MESSAGE_ROWS, options)
        if self.title:
            rows.insert(0, [("muted", f"From {self.title}")])
        return [styled(fit(row, options.width), "on:surface") for row in hang(("accent bold", "❯ "), rows)]

    def _draw_call(self, options: DrawOptions) -> list[Line]:
        width = options.width - 4
        arguments = _parse_arguments(self.arguments)
        subject = " ".join(str(arguments[name]) for name in _SUBJECT_ARGUMENTS if arguments.get(name))
        if arguments and not subject:
            subject = _first_string_in(arguments) or self.arguments
        mark = (self.style or "accent", _TOOL_MARKS[self.style])
        head = [mark, ("bold", self.title), ("muted", f"  {one_line(subject, 400)}")]

        rows: list[Line] = []
        head_leaves_something_out = len(arguments) > 1 or len(subject) > width - len(self.title) or "\n" in subject
        if options.expanded and head_leaves_something_out:
            for name, value in arguments.items():
                shown = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                rows += code(f"{name}: {shown}"[:MOST_TEXT], "", width)
        if isinstance(self.details, dict) and self.details.get("diff"):
            rows += _first_rows(patch_rows(str(self.details["diff"]), width), _COLLAPSED_DIFF_ROWS, options)
        elif self.title == "workflow" and (reply := reply_rows(self.text, width, whole=options.expanded)):
            rows += _first_rows(reply, _COLLAPSED_RESULT_ROWS, options)
        elif self.title == "read" and self.style == "success" and not options.expanded:
            rows.append(_expand_hint(f"{len(self.text.splitlines()):,} lines", options))
        elif self.text.strip():
            rows += _last_rows(self.text, width, options, "error" if self.style == "error" else "muted")
        return [shorten(head, options.width), *hang(("faint", "  ╰ "), rows)]


def as_typed(message: str) -> str:
    """Return a message as the user typed it, with `/skill:NAME` in place of the skill that this brought in."""
    return re.sub(r'(?s)\A<skill name="([^"\n]+)" folder="[^\n]*">\n.*\n</skill>\n*', r"/skill:\1 ", message)


def _two_columns(text: str, width: int) -> list[Line]:
    """Draw lines that each have a name, a tab and a description."""
    entries = [line.partition("\t") for line in text.split("\n")]
    column = 2 + max(len(name) for name, _, _ in entries)
    rows = []
    for name, _, description in entries:
        rows += hang(("accent", f"  {name:<{column}}"), paragraph(description, width - column, "muted"))
    return rows


def _reflowed(line: str, width: int) -> list[Line]:
    """Draw a line of a command's output. If it is too wide, it loses the gaps between its columns, and wraps."""
    if cells(line) <= width:
        return [[("", line)]]
    first, *rest = paragraph(re.sub(r"(?<=\S) {3,}", "  ", line), width - 2)
    return [first, *([("", "  "), *styled(row, "muted")] for row in rest)]


def _parse_arguments(arguments: str) -> dict[str, Json]:
    """Return a call's arguments by name. What is no JSON object becomes the one argument `arguments`."""
    try:
        parsed = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        parsed = arguments
    return parsed if isinstance(parsed, dict) else {"arguments": parsed}


def _first_string_in(value: Json) -> str:
    """Return the first text anywhere in a value, or "". It does not recurse, since a model chooses the depth."""
    unread = [value]
    while unread:
        item = unread.pop()
        if isinstance(item, str):
            return item
        if isinstance(item, dict):
            unread += reversed(item.values())
        elif isinstance(item, list):
            unread += reversed(item)
    return ""


def _expand_hint(hidden: str, options: DrawOptions) -> Line:
    """Return a line that says what is hidden, and which key shows it."""
    hint = ""
    if options.expand_key:
        hint = f" · {options.expand_key} to expand" if options.width > 50 else f" · {options.expand_key}"
    return [("muted", hidden), ("faint", hint)]


def _first_rows(rows: list[Line], most: int, options: DrawOptions) -> list[Line]:
    """Return the first rows and a count of the others, or all rows if the transcript is expanded."""
    if options.expanded or len(rows) <= most + 1:
        return rows
    return [*rows[:most], _expand_hint(f"… {len(rows) - most:,} more lines", options)]


def _last_rows(text: str, width: int, options: DrawOptions, style: str = "muted") -> list[Line]:
    """Draw the end of some output after its size, or all of it if the transcript is expanded."""
    end = text[-MOST_TEXT:].strip("\n")
    if options.expanded:
        rows = output_rows(end, width, style)
        if len(text) > MOST_TEXT:
            rows.insert(0, [("warning", "… [truncated]")])
        return rows
    most = _COLLAPSED_OUTPUT_ROWS
    rows = last_output_rows(end, width, most + 1, style)
    if len(rows) <= most:
        return rows
    lines = end.count("\n") + 1
    size = f"{lines:,} lines" if lines > most else f"{len(text):,} characters"
    return [_expand_hint(f"… {size} in all", options), *rows[-most:]]
