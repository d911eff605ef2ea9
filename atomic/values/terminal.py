"""Text from users, models and tools, made safe to print."""

_PICTURES = {code: chr(0x2400 + code) for code in range(0x20) if chr(code) not in "\n\t"}
# More control characters, those that reorder text, and halves of characters.
_UNSEEN = (*range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A), *range(0xD800, 0xE000))
_VISIBLE = _PICTURES | dict.fromkeys(_UNSEEN, "\ufffd")


def printable(text: str) -> str:
    """Return text with its control characters shown as symbols, so that no escape sequence reaches the terminal."""
    return text.replace("\r\n", "\n").translate(_VISIBLE)


def one_line(text: str, limit: int = 120) -> str:
    """Return printable text on one line, cut to `limit` characters."""
    line = " ".join(printable(text[: 4 * limit]).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def duration(seconds: float) -> str:
    """Return a length of time as `4.2s`, `3m05s` or `1h30m`."""
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def dollars(cost: float) -> str:
    """Return a cost in dollars, with four decimals if it is under one."""
    return f"${cost:.2f}" if cost >= 1 else f"${cost:.4f}"
