"""Draws what a command printed, in its own colours. Its codes become styles, so none reaches the terminal."""

import functools
import re

import attrs

from atomic.ui.terminal.lines import Line
from atomic.ui.widgets.markdown import folded
from atomic.values.command_text import COLOUR_CODE, with_colours

_SETTINGS = {1: "bold", 2: "muted", 3: "italics", 4: "underline", 7: "standout", 9: "strikethrough"}
_ENDED_BY = {22: {"bold", "muted"}, 23: {"italics"}, 24: {"underline"}, 27: {"standout"}, 29: {"strikethrough"}}
_BYTES_PER_CELL = 8
"""How much output is read for each cell that can be seen. The rest of it is colour codes and overwritten text."""


@attrs.frozen(cache_hash=True)
class _Pen:
    """The colours, as numbers in the terminal's palette of 256, and the settings that the codes so far have chosen."""

    foreground: int | None = None
    background: int | None = None
    settings: frozenset[str] = frozenset()

    @functools.cached_property
    def style(self) -> str:
        words = sorted(self.settings)
        if self.foreground is not None:
            words.insert(0, f"palette:{self.foreground}")
        if self.background is not None:
            words.append(f"on:palette:{self.background}")
        return " ".join(words)


@functools.lru_cache(1024)
def _after(pen: _Pen, code: str) -> _Pen:
    """Return the pen after a colour code, given without its introducer and its `m`."""
    numbers = [int(number or 0) for number in re.split("[;:]", code.replace("::", ":"))]
    while numbers:
        number = numbers.pop(0)
        if number == 0:
            pen = _Pen()
        elif number in _SETTINGS:
            pen = attrs.evolve(pen, settings=pen.settings | {_SETTINGS[number]})
        elif number in _ENDED_BY:
            pen = attrs.evolve(pen, settings=pen.settings - _ENDED_BY[number])
        elif 30 <= number <= 39 or 90 <= number <= 97:
            pen = attrs.evolve(pen, foreground=_take_colour(number, numbers))
        elif 40 <= number <= 49 or 100 <= number <= 107:
            pen = attrs.evolve(pen, background=_take_colour(number - 10, numbers))
    return pen


def _take_colour(number: int, following: list[int]) -> int | None:
    """Return the colour that a foreground code chooses, and remove from `following` the numbers that belong to it."""
    if number >= 90:
        return number - 90 + 8
    if number < 38:
        return number - 30
    match number, following:
        case 38, [5, index, *_]:
            del following[:2]
            return min(index, 255)
        case 38, [2, red, green, blue, *_]:
            del following[:4]
            return 16 + 36 * _level(red) + 6 * _level(green) + _level(blue)
    return None


def _level(intensity: int) -> int:
    """Return the nearest of the six levels of the palette's cube, which are 0, 95, 135, 175, 215 and 255."""
    return 0 if intensity < 48 else max(1, min(5, (intensity - 35) // 40))


def output_lines(output: str, style: str = "") -> list[Line]:
    """Return each line of some output, not yet folded. `style` is for the text that has no colour of its own."""
    lines: list[Line] = []
    pen = _Pen()
    for text in with_colours(output).removesuffix("\n").split("\n"):
        line: Line = []
        for place, part in enumerate(COLOUR_CODE.split(text)):  # Texts and codes take turns.
            if place % 2:
                pen = _after(pen, part)
            elif part:
                line.append((pen.style or style, part))
        lines.append(line)
    return lines


def output_rows(output: str, width: int, style: str = "") -> list[Line]:
    """Draw all of some output."""
    return [row for line in output_lines(output, style) for row in folded(line, width)]


def last_output_rows(output: str, width: int, count: int, style: str = "") -> list[Line]:
    """Draw the last `count` rows of some output, in a time that does not depend on its length."""
    end = output[-_BYTES_PER_CELL * width * count :].removesuffix("\n")
    lines = output_lines("\n".join(end.rsplit("\n", count)[-count:]) + "\n", style)
    rows: list[Line] = []
    while lines and len(rows) < count:
        rows[:0] = folded(lines.pop(), width)
    return rows[-count:]
