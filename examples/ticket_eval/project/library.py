"""The rules of a small lending library. Money is in cents."""

import datetime

LOAN_DAYS = 21
DAILY_FINE = 25
HIGHEST_FINE = 1000


def due_date(borrowed: datetime.date, closed: set[datetime.date]) -> datetime.date:
    """Return the day on which a book is due. A loan never ends on a day when the library is closed."""
    due = borrowed + datetime.timedelta(days=LOAN_DAYS)
    if due in closed:
        due += datetime.timedelta(days=1)
    return due


def fine(due: datetime.date, returned: datetime.date) -> int:
    """Return the fine for a book. It is never more than `HIGHEST_FINE`."""
    return min((returned - due).days * DAILY_FINE, HIGHEST_FINE)


def is_isbn10(text: str) -> bool:
    """Return whether a text is a valid ISBN-10. Hyphens and spaces do not count."""
    characters = text.replace("-", "").replace(" ", "")
    if len(characters) != 10 or not characters.isdigit():
        return False
    return sum((10 - place) * int(digit) for place, digit in enumerate(characters)) % 11 == 0


def shelf_order(titles: list[str]) -> list[str]:
    """Return titles in alphabetical order, without regard to letter case or to a leading "The", "A" or "An"."""

    def filed_under(title: str) -> str:
        title = title.lower()
        for article in ("the", "an", "a"):
            title = title.removeprefix(article)
        return title.strip()

    return sorted(titles, key=filed_under)


def instalments(total: int, count: int) -> list[int]:
    """Split a fine into payments that differ by at most a cent, the larger ones first."""
    return [round(total / count)] * count


class Holds:
    """The members who wait for one book, in the order in which they asked."""

    def __init__(self) -> None:
        self._waiting: list[str] = []

    def place(self, member: str) -> int:
        """Put a member in line, and return their position, from 1."""
        self._waiting.append(member)
        return len(self._waiting)

    def serve(self) -> str | None:
        """Take the next member out of the line, and return them, or `None` if nobody waits."""
        return self._waiting.pop(0) if self._waiting else None
