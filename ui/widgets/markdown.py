"""Markdown and code as styled lines."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from atomic.ui.terminal.lines import Line, clean, crop, fit, hang, length, rule, wrap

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
    """Long rows are folded, and keep every space."""
    source = clean(source).removesuffix("\n")
    lexer = _lexer(language) if language and len(source) < _MOST_HIGHLIGHTED else None
    rows: list[Line] = [[]]
    for token, text in lexer.get_tokens(source + "\n") if lexer else [("", source + "\n")]:
        first, *others = text.split("\n")
        rows[-1].append((_style(token), first))
        rows += [[(_style(token), other)] for other in others]
    return [part for row in rows[:-1] for part in folded(row, width)]


def folded(row: Line, width: int) -> list[Line]:
    if length(row) <= width:
        return [row]
    kept = [(style, text.replace(" ", "\u2800")) for style, text in row]  # So that `wrap` drops no space.
    return [[(style, text.replace("\u2800", " ")) for style, text in part] for part in wrap(kept, width)]


def _inline(node: "SyntaxTreeNode", style: str = "") -> Line:
    match node.type:
        case "text":
            return [(style, node.content)]
        case "code_inline":
            return [(f"code {style}", node.content)]
        case "softbreak" | "hardbreak":
            return [("", "\n")]
    line = [span for child in node.children for span in _inline(child, f"{style} {_EMPHASIS.get(node.type, '')}")]
    target = str(node.attrs.get("href") or node.attrs.get("src") or "") if node.type in ("link", "image") else ""
    return [*line, ("muted", f" ({target})")] if target and [text for _, text in line] != [target] else line


def _table(node: "SyntaxTreeNode", width: int) -> list[Line]:
    rows = [
        [_inline(cell, "bold" if cell.type == "th" else "") for cell in row.children]
        for part in node.children
        for row in part.children
    ]
    widths = [clip if (clip := min(width, max(map(length, column)))) > 2 else 2 for column in zip(*rows, strict=True)]
    while sum(widths) + 3 * (len(widths) - 1) > width and max(widths) > 2:
        widths[widths.index(max(widths))] -= 1
    lines: list[Line] = []
    for number, row in enumerate(rows):
        columns = [wrap(cell, size) for cell, size in zip(row, widths, strict=True)]
        for y in range(max(map(len, columns))):
            parts = (
                fit(column[y] if y < len(column) else [], size) for column, size in zip(columns, widths, strict=True)
            )
            lines.append([span for part in parts for span in (("faint", " │ "), *part)][1:])
        if number == 0:
            lines.append([("faint", "─┼─".join("─" * size for size in widths))])
    return [crop(line, 0, width) for line in lines]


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


def _blocks(nodes: Sequence["SyntaxTreeNode"], width: int, tight: bool = False) -> list[Line]:
    gap: list[Line] = [] if tight else [[]]
    return [line for node in nodes for line in (*gap, *_block(node, max(4, width)))][len(gap) :]


class Markdown:
    """A text that only grows. The blocks before its last two are settled, and are not read again."""

    def __init__(self, width: int) -> None:
        self.width = width
        self._settled: list[Line] = []
        self._offset = 0

    def lines(self, text: str) -> list[Line]:
        from markdown_it.tree import SyntaxTreeNode

        rest = text[self._offset :]
        nodes = SyntaxTreeNode(_parser().parse(clean(rest))).children
        if len(nodes) > 2 and (place := nodes[-2].map):
            self._settled += [*_blocks(nodes[:-2], self.width), []]
            self._offset += sum(len(row) + 1 for row in rest.split("\n")[: place[0]])
            nodes = nodes[-2:]
        return self._settled + _blocks(nodes, self.width)
