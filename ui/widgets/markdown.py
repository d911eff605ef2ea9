"""Draws Markdown and code as styled lines. The parser and the lexers load on first use, after the first frame."""

import functools
import itertools
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from atomic.ui.terminal.lines import (
    CONTINUED,
    TAB,
    VERBATIM,
    Line,
    clamp,
    clean,
    crop,
    fit,
    hang,
    length,
    rule,
    styled,
    wrap,
)
from atomic.values.terminal import printable

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.tree import SyntaxTreeNode

_EMPHASIS = {"strong": "bold", "em": "italics", "s": "strikethrough", "link": "accent underline"}
_TOKENS = {
    "Token.Comment": "muted italics",
    "Token.Keyword": "keyword",
    "Token.Operator.Word": "keyword",
    "Token.Literal.String": "string",
    "Token.Literal.Number": "number",
    "Token.Name.Function": "accent",
    "Token.Name.Tag": "accent",
    "Token.Name.Class": "warning",
    "Token.Name.Decorator": "warning",
    "Token.Name.Builtin": "code",
    "Token.Generic.Inserted": "success",
    "Token.Generic.Deleted": "error",
    "Token.Generic.Subheading": "accent",
}
_MOST_HIGHLIGHTED = 50_000
_TABS = re.compile(r"(\t+)")
_SPACE_STAND_IN = "\u2800"
"""A blank character of one cell, at which `wrap` does not break."""


@functools.cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])


@functools.lru_cache(64)
def _lexer(language: str) -> Any:
    from pygments.lexers import get_lexer_by_name
    from pygments.util import ClassNotFound

    try:
        return get_lexer_by_name(language, stripnl=False, ensurenl=False)
    except ClassNotFound:
        return None


@functools.cache
def _style(token: object) -> str:
    return next((style for prefix, style in _TOKENS.items() if str(token).startswith(prefix)), "")


def code(source: str, language: str, width: int) -> list[Line]:
    """Return source code as rows, coloured if its language is known. Long lines are folded."""
    source = printable(source).removesuffix("\n")
    lexer = _lexer(language) if language and len(source) < _MOST_HIGHLIGHTED else None
    tokens = lexer.get_tokens(source + "\n") if lexer else [("", source + "\n")]
    lines: list[Line] = [[]]
    for token, text in tokens:
        first, *others = text.split("\n")
        lines[-1].append((_style(token), first))
        lines += [[(_style(token), other)] for other in others]
    return [row for line in lines[:-1] for row in folded(line, width)]


def folded(line: Line, width: int, *, continues: bool = False) -> list[Line]:
    """Break a line of code or output into rows of `width` cells, marked so that copying them gives the line again.

    Unlike `wrap`, this keeps every space. `continues` says that the row above has the start of the line.
    """
    rows = [_marked_verbatim(line)]
    if length(rows[0]) > width:
        disguised = [(style, clean(text).replace(" ", _SPACE_STAND_IN)) for style, text in rows[0]]
        rows = [[(style, text.replace(_SPACE_STAND_IN, " ")) for style, text in row] for row in wrap(disguised, width)]
    return [styled(row, CONTINUED) if index or continues else row for index, row in enumerate(rows)]


def _marked_verbatim(line: Line) -> Line:
    marked: Line = []
    for style, text in line:
        for place, part in enumerate(_TABS.split(text)):  # Other text and tabs take turns.
            if part:
                marked.append((f"{style} {VERBATIM} {TAB}" if place % 2 else f"{style} {VERBATIM}", part))
    return marked or [(VERBATIM, "")]


def _inline(node: "SyntaxTreeNode", style: str = "") -> Line:
    match node.type:
        case "text":
            return [(style, node.content)]
        case "code_inline":
            return [(f"code {style}", node.content)]
        case "softbreak" | "hardbreak":
            return [("", "\n")]
    inner_style = f"{style} {_EMPHASIS.get(node.type, '')}"
    line = [span for child in node.children for span in _inline(child, inner_style)]
    if node.type in ("link", "image"):
        target = str(node.attrs.get("href") or node.attrs.get("src") or "")
        if target and [text for _, text in line] != [target]:
            line.append(("muted", f" ({target})"))
    return line


def _table(node: "SyntaxTreeNode", width: int) -> list[Line]:
    rows = [
        [_inline(cell, "bold" if cell.type == "th" else "") for cell in row.children]
        for section in node.children
        for row in section.children
    ]
    return table(rows, width)


def table(rows: list[list[Line]], width: int) -> list[Line]:
    """Draw rows of cells, of which the first is the header. The widest columns wrap until all fit."""
    widths = [clamp(max(map(length, column)), 2, width) for column in zip(*rows, strict=True)]
    while sum(widths) + 3 * (len(widths) - 1) > width and max(widths) > 2:
        widths[widths.index(max(widths))] -= 1
    header, *body = rows
    lines = _table_row(header, widths)
    lines.append([("faint", "─┼─".join("─" * size for size in widths))])
    for row in body:
        lines += _table_row(row, widths)
    return [crop(line, 0, width) for line in lines]


def _table_row(row: list[Line], widths: list[int]) -> list[Line]:
    """Draw one row of a table, which is as tall as its tallest wrapped cell."""
    wrapped = [wrap(cell, size) for cell, size in zip(row, widths, strict=True)]
    lines = []
    for parts in itertools.zip_longest(*wrapped):
        line: Line = []
        for part, size in zip(parts, widths, strict=True):
            if line:
                line.append(("faint", " │ "))
            line += fit(part or [], size)
        lines.append(line)
    return lines


def _block(node: "SyntaxTreeNode", width: int) -> list[Line]:
    match node.type:
        case "heading":
            return wrap(_inline(node, "accent bold" if node.tag in ("h1", "h2") else "bold"), width)
        case "fence" | "code_block":
            edge = ("faint", "│ ")
            return hang(edge, code(node.content, node.info.strip().partition(" ")[0], width - 2), edge)
        case "blockquote":
            return hang(("muted", "▎ "), _blocks(node.children, width - 2), ("muted", "▎ "))
        case "bullet_list" | "ordered_list":
            lines = []
            for number, item in enumerate(node.children, int(node.attrs.get("start", 1))):
                mark = "• " if node.type == "bullet_list" else f"{number}. "
                lines += hang(("accent", mark), _blocks(item.children, width - len(mark), tight=True) or [[]])
            return lines
        case "table":
            return _table(node, width)
        case "hr":
            return [rule([], width)]
        case _:
            return wrap(_inline(node), width)


def _blocks(nodes: Sequence["SyntaxTreeNode"], width: int, *, tight: bool = False) -> list[Line]:
    """Draw blocks one below the other, with a blank row between them unless `tight` is set."""
    lines: list[Line] = []
    for index, node in enumerate(nodes):
        if index and not tight:
            lines.append([])
        lines += _block(node, max(4, width))
    return lines


def _without_cycles(root: "SyntaxTreeNode") -> "SyntaxTreeNode":
    """Remove the links to parents, so that a tree is freed at once and not in a long pause of the garbage collector."""
    nodes = [root]
    while nodes:
        node = nodes.pop()
        node.parent = None
        nodes += node.children
    return root


def load_parser() -> None:
    """Load the parser now. Called in a thread, this spares the first frame that has Markdown the wait."""
    Markdown(80).lines("")


class Markdown:
    """Draws a text that only grows. The blocks before its last two can no longer change, and are not read again."""

    def __init__(self, width: int) -> None:
        self.width = width
        self._settled_lines: list[Line] = []
        self._settled_characters = 0

    def lines(self, text: str) -> list[Line]:
        """Return the rows of the text so far, which must begin with the text of the previous call."""
        from markdown_it.tree import SyntaxTreeNode

        rest = text[self._settled_characters :]
        nodes = _without_cycles(SyntaxTreeNode(_parser().parse(printable(rest)))).children
        if len(nodes) > 2 and nodes[-2].map:
            first_open_line = nodes[-2].map[0]
            self._settled_lines += [*_blocks(nodes[:-2], self.width), []]
            self._settled_characters += sum(len(line) + 1 for line in rest.split("\n")[:first_open_line])
            nodes = nodes[-2:]
        return self._settled_lines + _blocks(nodes, self.width)
