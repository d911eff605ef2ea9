"""Text from users, models and tools, made safe to put in a page."""

import json
from typing import Any

from markdown_it import MarkdownIt
from markupsafe import Markup

from atomic.pages.masking import masked, masked_field
from atomic.values.records import Json
from atomic.values.terminal import printable

_MOST_MARKDOWN = 100_000
"""Longer text is shown as it was written, because parsing it would hold up the page."""

# Without these rules, a link or an image stays the text that was written, and its address can be read.
_MARKDOWN = MarkdownIt("js-default", {"breaks": True}).disable(["link", "image", "autolink", "reference", "entity"])


def _open_cell(_renderer: Any, tokens: Any, index: int, *_: Any) -> str:
    """Leave out a column's alignment, which would be an inline style. The pages' policy allows none."""
    return f"<{tokens[index].tag}>"


_MARKDOWN.add_render_rule("th_open", _open_cell)
_MARKDOWN.add_render_rule("td_open", _open_cell)


def shown(text: str) -> str:
    """Return text with its secrets masked and its control characters visible. It is not yet escaped."""
    return printable(masked(text))


def markdown(text: str) -> Markup:
    """Return Markdown as HTML that links to nothing, loads nothing and runs nothing."""
    if len(text) > _MOST_MARKDOWN:
        return Markup("<pre>{}</pre>").format(shown(text))
    return Markup('<div class="prose">{}</div>').format(Markup(_MARKDOWN.render(shown(text))))


def as_text(value: Json) -> str:
    """Return text as it is, and any other value as indented JSON."""
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False, default=str)


def answer_text(answer: Json) -> str:
    """Return a gate's answer as a person gave it."""
    if isinstance(answer, bool):
        return "yes" if answer else "no"
    return as_text(answer)


def fields(record: dict[str, Json]) -> dict[str, str]:
    """Return each of a record's fields as text that is fit to show."""
    return {name: clipped(as_text(masked_field(name, value))) for name, value in record.items()}


def clipped(text: str, most: int = 20_000) -> str:
    """Return what `shown` does, but of a long text only the two ends."""
    text = shown(text)
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}\n[… {len(text) - most:,} characters are left out …]\n{text[-most // 2 :]}"
