"""Help with a mistyped name."""

from collections.abc import Iterable


def did_you_mean(name: object, known: Iterable[str]) -> str:
    """Return a sentence to append to an error, which gives the nearest known name, or else the first few."""
    import difflib  # Only a mistake needs it.

    names = list(known)
    if close := difflib.get_close_matches(str(name), names, 1):
        return f" Did you mean {close[0]!r}?"
    return f" Known: {', '.join(names[:20])}." if names else ""
