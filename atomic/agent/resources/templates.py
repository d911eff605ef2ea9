"""Fills a prompt template with what was typed. Nothing of either is lost, and code and prices stay as they are."""

import itertools
import re

from atomic.agent.resources.markdown import pieces

_ALL = r"\$ARGUMENTS\b(?!\[)"
_PLACEHOLDER = re.compile(
    rf"(?P<all>{_ALL})"
    r"|\$ARGUMENTS\[(?P<index>\d)\]"
    r"|(?P<escaped>\\\$(?=[1-9@]))"
    r"|\$(?P<bare>@|[1-9](?![.,]?\d|[kKMB]\b| (?:per|each)\b))"
    r"|\$\{(?P<braced>[1-9@]):-(?P<default>[^}\n]*)\}"
    r"|\$\{@:(?P<start>[1-9])(?::(?P<length>\d))?\}"
)
_WORD = re.compile(r"""\"([^"]*)"|'([^']*)'|(\S+)""")


def filled(template: str, typed: str) -> str:
    """Return the template with its placeholders replaced. What was typed follows it, unless all of that has a place."""
    takes_all = re.search(_ALL, template) is not None
    parts = [(text, _is_code(kind, text, takes_all)) for kind, text in pieces(template)]
    found = [each for text, is_code in parts if not is_code for each in _PLACEHOLDER.finditer(text)]
    numbers = {each["bare"] or each["braced"] for each in found}
    # A `$5` with no `$4` before it is a price.
    positions = list(itertools.takewhile(numbers.__contains__, "123456789"))
    arguments = _Arguments(typed, positions)
    text = "".join(arguments.fill(text, is_code=is_code) for text, is_code in parts)
    if arguments.are_all_placed:
        return text
    return f"{text}\n\n{typed}".strip()


def _is_code(kind: str, text: str, takes_all: bool) -> bool:
    """Tell whether a `$1` here belongs to a program. In a plain command such as `git show $1` it is a placeholder."""
    if kind == "span":
        return takes_all or re.search(r"""['"=(]""", text) is not None
    return kind == "block"


class _Arguments:
    """What was typed, and which of its words have been given a place."""

    def __init__(self, typed: str, positions: list[str]) -> None:
        self._typed = typed
        self._positions = positions
        self._words = ["".join(alternatives) for alternatives in _WORD.findall(typed)]
        self._unplaced = set(range(len(self._words)))

    @property
    def are_all_placed(self) -> bool:
        return not self._unplaced

    def fill(self, text: str, *, is_code: bool) -> str:
        return _PLACEHOLDER.sub(lambda found: self._value_of(found, is_code), text)

    def _value_of(self, found: re.Match[str], is_code: bool) -> str:
        if found["all"]:
            return self._take_all()
        if found["index"]:
            return self._take(int(found["index"]), 1)
        if is_code:
            return found[0]
        if found["escaped"]:
            return "$"
        if found["start"]:
            return self._take(int(found["start"]) - 1, int(found["length"] or len(self._words)))
        if found["braced"] == "@":
            return self._take_all() or found["default"]
        if found["braced"]:
            return self._take(int(found["braced"]) - 1, 1) or found["default"]
        if found["bare"] == "@":
            return self._take_all()
        if found["bare"] in self._positions and int(found["bare"]) <= len(self._words):
            return self._take(int(found["bare"]) - 1, 1)
        return found[0]

    def _take_all(self) -> str:
        self._unplaced.clear()
        return self._typed

    def _take(self, start: int, count: int) -> str:
        self._unplaced -= set(range(start, start + count))
        return " ".join(self._words[start : start + count])
