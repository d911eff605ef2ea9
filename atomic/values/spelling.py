"""Help with a mistyped name."""

from collections.abc import Iterable


def did_you_mean(name: object, known: Iterable[str]) -> str:
    """A sentence to append to an error: the nearest known name, or else the first few."""
    import difflib

    names = list(known)
    if close := difflib.get_close_matches(str(name), names, 1):
        return f" Did you mean {close[0]!r}?"
    return f" Known: {', '.join(names[:20])}." if names else ""
