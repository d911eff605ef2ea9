"""Reads the cells of a CSV column as values of its input's type.

Dates and numbers are spelled differently from country to country. A cell is read under each convention, and is
accepted if they agree, or if the column's other cells leave only one convention. Nothing is guessed.
"""

import contextlib
import datetime
import enum
import functools
import re
import typing
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from atomic.authoring.inputs import REQUIRED, Parameter
from atomic.values.checking import check
from atomic.values.errors import InvalidInput
from atomic.values.type_hints import is_union


class Convention(enum.Enum):
    """A way to spell dates or numbers. Its value is what messages call it."""

    DAY_FIRST = "the day first"
    MONTH_FIRST = "the month first"
    DECIMAL_POINT = "a decimal point"
    DECIMAL_COMMA = "a decimal comma"


Readings = dict[Convention, object]
"""What a cell means under each convention that can read it."""

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:length]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, None)}
_DATE = re.compile(
    r"(?P<first>[0-9]{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]{1,2}"
    r"(?P<second>[0-9]{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]{1,2}"
    r"(?P<third>[0-9]{1,4})\.?(?:(?:t|,? )(?P<time>[0-9].*))?"
)
_TIME = re.compile(r"([0-9]{1,2})(:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,9})?)?)\s?(am|pm)?\s?(z|utc|[-+][0-9:]{2,5})?")
_THOUSANDS_SPACES = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_LONGEST_SPELLING = 200


class Column:
    """One input's column. `sample` is its first cells, which may show how it writes dates or numbers."""

    def __init__(self, parameter: Parameter, separator: str, sample: Iterable[str]) -> None:
        self._parameter = parameter
        self._members = _members_of(parameter.kind)
        # Spreadsheets separate by semicolons where a comma marks decimals. Elsewhere `1.234` is what it is in JSON.
        self._usual = None if separator == ";" else Convention.DECIMAL_POINT
        shown = {next(iter(found)) for found in (self._readings(cell.strip()) for cell in sample) if len(found) == 1}
        self._convention = shown.pop() if len(shown) == 1 else None
        self._relied_on_convention = False

    def read(self, cell: str) -> object:
        """Return the cell's value, `REQUIRED` to leave the input out, or the `InvalidInput` that explains the cell."""
        parameter = self._parameter
        text = cell.strip()
        kind = parameter.kind
        if not text:
            return self._read_blank(cell)
        if kind is str:
            return cell
        if readings := self._readings(text):
            return self._choose(text, readings)
        if kind is not Any and _fits(cell, kind):
            return parameter.read(cell)
        if self._takes(datetime.date, datetime.datetime) and re.match(r"[0-9]{1,2}[-/.]\w+[-/.][0-9]{2}\b", text):
            return self._refusal(f"{text} does not say which part is the year. Write it as 2025-01-20.")
        time = _time(text.lower()) if self._takes(datetime.time) else None
        if time:
            return time.isoformat()
        value = parameter.read(_choices(kind).get(text.casefold(), text))
        if isinstance(value, float) and value.is_integer() and not _fits(value, kind):
            return int(value)
        return value

    def _read_blank(self, cell: str) -> object:
        """Leave an optional input out. Give a required one `None` or the blank text, if its type allows that."""
        if self._parameter.required:
            for empty in (None, cell):
                if _fits(empty, self._parameter.kind):
                    return empty
        return REQUIRED

    def _takes(self, *kinds: type) -> bool:
        return any(kind in self._members for kind in kinds)

    def _refusal(self, why: str) -> InvalidInput:
        return InvalidInput(f"Input {self._parameter.name}: {why}")

    def _readings(self, text: str) -> Readings:
        if self._takes(str) or len(text) > _LONGEST_SPELLING or text.casefold() in _choices(self._parameter.kind):
            return {}
        dates = self._dates(text) if self._takes(datetime.date, datetime.datetime) else {}
        if dates:
            return dates
        if self._takes(int, float, Decimal):
            return {convention: self._number(digits) for convention, digits in _numbers(text).items()}
        return {}

    def _dates(self, text: str) -> Readings:
        if _fits(text, self._parameter.kind):
            return {}
        readings: Readings = {}
        for convention, (date, time) in _dates(text.lower()).items():
            if self._takes(datetime.date) and time in (None, datetime.time()):
                readings[convention] = date.isoformat()
            elif self._takes(datetime.datetime):
                readings[convention] = datetime.datetime.combine(date, time or datetime.time()).isoformat()
        return readings

    def _number(self, digits: str) -> object:
        if self._takes(Decimal):
            return digits
        if "." not in digits:
            return int(digits)
        if not self._takes(float) and Decimal(digits) == int(Decimal(digits)):
            return int(Decimal(digits))
        return float(digits)

    def _choose(self, text: str, readings: Readings) -> object:
        """Return the one reading that a cell can have in this column, or an `InvalidInput` if that is unclear."""
        meanings = list(dict.fromkeys(readings.values()))
        if len(readings) == 1 and self._relied_on_convention and self._convention and self._convention not in readings:
            return self._refusal(f"the cells above {text} were read with {self._convention.value}, and it cannot be.")
        if len(meanings) == 1:
            return meanings[0]
        if self._convention in readings:
            self._relied_on_convention = True
            return readings[self._convention]
        if self._usual in readings and "," not in text:
            return readings[self._usual]
        possible = [meaning for meaning in meanings if _fits(meaning, self._parameter.kind)]
        if len(possible) == 1:
            return possible[0]
        if Convention.DAY_FIRST in readings:
            return self._refusal(f"{text} may have the day or the month first. Write {meanings[0]} or {meanings[1]}.")
        return self._refusal(f"{text} may mark thousands. Drop the mark, or add a zero.")


def _fits(value: object, kind: Any) -> bool:
    try:
        check(value, kind, "")
    except InvalidInput:
        return False
    return True


def _members_of(kind: Any) -> list[Any]:
    """Return the plain types that a value of this type may have."""
    if typing.get_origin(kind) is typing.Annotated:
        return _members_of(typing.get_args(kind)[0])
    if isinstance(kind, typing.NewType):
        return _members_of(kind.__supertype__)
    if is_union(kind):
        return [inner for member in typing.get_args(kind) for inner in _members_of(member)]
    if typing.get_origin(kind) is typing.Literal and all(type(choice) is int for choice in typing.get_args(kind)):
        return [int]
    if isinstance(kind, type) and issubclass(kind, enum.IntEnum):
        return [int]
    return [kind]


@functools.cache
def _choices(kind: Any) -> dict[str, str]:
    """Return what a cell in lower case stands for, among the words that a type allows."""
    if is_union(kind):
        return {lower: word for member in typing.get_args(kind) for lower, word in _choices(member).items()}
    if kind is bool:
        return {"1": "true", "y": "true", "0": "false", "n": "false"}
    words = typing.get_args(kind) if typing.get_origin(kind) is typing.Literal else ()
    if isinstance(kind, type) and issubclass(kind, enum.Enum):
        words = tuple(member.value for member in kind)
    return {word.casefold(): word for word in words if isinstance(word, str)}


def _number_pattern(decimal_mark: str, thousands_mark: str) -> re.Pattern[str]:
    in_threes = rf"[1-9][0-9]{{0,2}}(?:[{thousands_mark}{_THOUSANDS_SPACES}][0-9]{{3}})+"
    as_in_india = rf"[1-9][0-9]?(?:[{thousands_mark}][0-9]{{2}})+[{thousands_mark}][0-9]{{3}}"
    whole = f"{in_threes}|{as_in_india}|[0-9]*" if thousands_mark == "," else f"{in_threes}|[0-9]*"
    return re.compile(rf"(?=.*[0-9])([-+]?)({whole})(?:[{decimal_mark}]([0-9]*))?([eE][-+]?[0-9]{{1,2}})?")


_NUMBERS = {Convention.DECIMAL_POINT: _number_pattern(".", ","), Convention.DECIMAL_COMMA: _number_pattern(",", ".")}


def _numbers(text: str) -> dict[Convention, str]:
    """Return the number in Python's spelling, under each convention that can read it."""
    found = {}
    for convention, pattern in _NUMBERS.items():
        if match := pattern.fullmatch(text.replace("\N{MINUS SIGN}", "-")):
            sign, whole, fraction, exponent = match.groups("")
            if whole or fraction:
                digits = sign + (re.sub("[^0-9]", "", whole) or "0")
                found[convention] = f"{digits}.{fraction}{exponent}" if fraction or exponent else digits
    return found


def _time(text: str) -> datetime.time | None:
    match = _TIME.fullmatch(text)
    if match is None:
        return None
    hour_digits, rest, half, zone = match.groups("")
    hour = int(hour_digits)
    if half:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + (12 if half == "pm" else 0)
    try:
        return datetime.time.fromisoformat(f"{hour:02}{rest}{'Z' if zone.isalpha() else zone}")
    except ValueError:
        return None


def _dates(text: str) -> dict[Convention, tuple[datetime.date, datetime.time | None]]:
    """Return the date and any time, under each convention that can read them. The year must have four digits."""
    match = _DATE.fullmatch(text)
    if match is None:
        return {}
    time = _time(match["time"]) if match["time"] else None
    if match["time"] and time is None:
        return {}
    first, second, third = match.group("first", "second", "third")
    if first.isdigit() and len(first) == 4:
        day_first = month_first = (first, second, third)
    elif len(third) != 4:
        return {}
    elif first in _MONTHS:
        day_first = month_first = (third, first, second)
    elif second in _MONTHS:
        day_first = month_first = (third, second, first)
    else:
        day_first, month_first = (third, second, first), (third, first, second)
    found = {}
    for convention, (year, month, day) in ((Convention.DAY_FIRST, day_first), (Convention.MONTH_FIRST, month_first)):
        with contextlib.suppress(ValueError):
            found[convention] = datetime.date(int(year), _MONTHS.get(month) or int(month), int(day)), time
    return found
