"""What a command printed, as a terminal would have left it: with its colours, and the last state of each line."""

import re

COLOUR_CODE = re.compile(r"\x1b\[([0-9;:]{0,64})m")
"""Sets the colour or the weight of what follows. It is the only escape sequence that is kept."""

_OTHER_ESCAPE = re.compile(
    r"\x1b(?:"
    r"\[(?![0-9;:]{0,64}m)[0-?]*[ -/]*(?:[@-~]|\Z)"  # It moves the cursor, erases, or sets a mode.
    r"|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?"  # It holds a text, such as a title, a link or the clipboard.
    r"|(?!\[)[ -/]*[0-~]?"
    r")|\x07"
)
_TO_FIRST_COLUMN = re.compile(r"\x1b\[[01]?G")
_BACKSPACES_OR_COLOUR = re.compile(r"(\x08+|\x1b\[[0-9;:]*m)")


def with_colours(output: str) -> str:
    """Return output without escape sequences other than colours, and without the text that was later overwritten.

    Other control characters stay, so the text between the colour codes must still be made printable.
    """
    if "\x1b" in output or "\x07" in output:
        output = _OTHER_ESCAPE.sub("", _TO_FIRST_COLUMN.sub("\r", output))
    if "\r" in output:
        output = "\n".join(map(_last_state, output.split("\n")))
    if "\x08" in output:
        output = "\n".join(map(_without_backspaced, output.split("\n")))
    return output


def without_colours(output: str) -> str:
    """Return what `with_colours` does, as plain text."""
    return COLOUR_CODE.sub("", with_colours(output))


def _last_state(line: str) -> str:
    """Return what was last written over a line. The colours that its earlier states set still hold."""
    states = line.split("\r")
    last = len(states) - 1
    while last > 0 and not COLOUR_CODE.sub("", states[last]):
        last -= 1
    earlier_codes = [code[0] for code in COLOUR_CODE.finditer("".join(states[:last]))]
    return "".join([*earlier_codes[-8:], *states[last:]])


def _without_backspaced(line: str) -> str:
    """Return a line in which each backspace has taken back one character. Colour codes are no characters."""
    kept = []
    backspaces = 0
    for part in reversed(_BACKSPACES_OR_COLOUR.split(line)):
        if part.startswith("\x08"):
            backspaces += len(part)
        elif part.startswith("\x1b"):
            kept.append(part)
        else:
            taken_back = min(backspaces, len(part))
            backspaces -= taken_back
            kept.append(part[: len(part) - taken_back])
    return "".join(reversed(kept))
