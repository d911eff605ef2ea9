"""The result of `hotspots`, and how it reads in a terminal."""

import textwrap
from pathlib import Path

import attrs

from atomic.builtin.hotspot_measures import Hotspot

NO_MODEL = (
    "No model is set up, so this is the measured part. With one, read-only agents review these files in parallel, and "
    "a last stage ranks what to fix first. To add one, run `atomic login` or set ANTHROPIC_API_KEY, OPENAI_API_KEY, "
    "GEMINI_API_KEY or OPENROUTER_API_KEY."
)
_LEGEND = "Score is changes × complexity. Complexity counts each line, and each level of its indentation."
_SHALLOW = "This clone is shallow, so older changes are not counted. `git fetch --unshallow` gets them."
_BAR_WIDTH = 10


# An action to take on one file, and the reason for it.
@attrs.frozen
class Priority:
    path: str
    action: str
    why: str


# The result of `hotspots`: the files with the highest scores, and what to do first.
@attrs.frozen
class Report:
    repository: Path
    commits: int
    since: str | None
    """The date of the oldest commit that was read."""
    shallow: bool
    files: int
    """How many source files those commits changed."""
    hotspots: list[Hotspot]
    priorities: list[Priority] = attrs.Factory(list)
    notes: list[str] = attrs.Factory(list)

    def __str__(self) -> str:
        name = self.repository.name
        if not self.hotspots:
            missing = "source file that changed" if self.commits else "commits"
            return f"No hotspots in {name}: found no {missing}."
        read = f"{_count(self.files, 'source file')} changed in {_count(self.commits, 'commit')} since {self.since}"
        parts = [f"Hotspots of {name}: {read}", _table(self.hotspots), _wrap(_LEGEND)]
        parts += [_review(spot) for spot in self.hotspots if spot.review]
        if self.priorities:
            items = [_priority(number, priority) for number, priority in enumerate(self.priorities, 1)]
            parts.append("\n".join(["Fix first", *items]))
        if self.shallow:
            parts.append(_wrap(_SHALLOW))
        parts += map(_wrap, self.notes)
        return "\n" + "\n\n".join(parts)


def _count(number: int, noun: str) -> str:
    ending = "" if number == 1 else "s"
    return f"{number:,} {noun}{ending}"


def _wrap(text: str, lead: str = "") -> str:
    return textwrap.fill(text, 80, initial_indent=lead, subsequent_indent=" " * len(lead), break_on_hyphens=False)


def _printable(path: str) -> str:
    return path if path.isprintable() else repr(path)


def _table(spots: list[Hotspot]) -> str:
    """Return the table of hotspots. The path comes last, so that neither its length nor its script moves a column."""
    rows = [f"{'Score':<{_BAR_WIDTH + 4}}  Changes  Complexity   Lines  File"]
    for spot in spots:
        bar = ("█" * max(1, round(spot.score * _BAR_WIDTH / 100))).ljust(_BAR_WIDTH, "·")
        figures = f"{spot.score:>3}  {spot.changes:>7,}  {spot.complexity:>10,}  {spot.lines:>6,}"
        rows.append(f"{bar} {figures}  {_printable(spot.path)}")
    return textwrap.indent("\n".join(rows), "  ")


def _review(spot: Hotspot) -> str:
    assert spot.review
    found = [_wrap(f"Line {each.line}: {each.problem} Fix: {each.fix}", "  - ") for each in spot.review.problems]
    return "\n".join([_printable(spot.path), _wrap(spot.review.summary, "  "), *found])


def _priority(number: int, priority: Priority) -> str:
    return _wrap(f"{priority.path}: {priority.action} {priority.why}", f"  {number}. ")
