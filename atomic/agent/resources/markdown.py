"""Tells a Markdown text's code from its prose."""

import re
from collections.abc import Iterator
from typing import Literal

_CODE = re.compile(
    r"(?P<block>^[ \t]*(?P<fence>`{3,}|~{3,})[^`\n]*\n.*?(?:^[ \t]*(?P=fence)[`~]*[ \t]*$|\Z))"
    r"|(?P<span>(?<!`)(?P<ticks>`{1,3})(?!`)[^\n]+?(?<!`)(?P=ticks)(?!`))",
    re.MULTILINE | re.DOTALL,
)


def pieces(text: str) -> Iterator[tuple[Literal["prose", "span", "block"], str]]:
    """Yield all of a text, in order, as prose, spans of code within a line, and fenced blocks."""
    position = 0
    for code in _CODE.finditer(text):
        yield "prose", text[position : code.start()]
        yield "block" if code["block"] else "span", code[0]
        position = code.end()
    yield "prose", text[position:]
