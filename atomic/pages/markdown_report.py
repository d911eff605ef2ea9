"""A run as Markdown, for a pull request.

All that a user or a model wrote is in a code span or a code block. There it is no link, image or HTML, and it mentions
nobody and closes no issue.
"""

import html
import re
from collections.abc import Iterable, Iterator

import attrs

from atomic.control.drawing import MARKS, as_mermaid
from atomic.pages.changes import Changes
from atomic.pages.documents import moment
from atomic.pages.reports import Report
from atomic.pages.steps import Step, cost_by_stage, purpose_of
from atomic.pages.text import answer_text, as_text, clipped, shown
from atomic.values.plurals import counted
from atomic.values.terminal import dollars, duration, one_line

_MOST_CHARACTERS = 60_000
"""GitHub takes 65,536 in a pull request's description."""
_MOST_ROWS = 50
_LONGEST_QUOTE = 4000


def markdown_report(report: Report) -> str:
    """Return the report. The diff and the stages' answers come last, and are left out as far as they do not fit."""
    parts = [*_outcome(report), *_steps(report), *_costs(report), *_files(report.changes)]
    room = _MOST_CHARACTERS - sum(map(len, parts))
    left_out = 0
    for part in _folded_parts(report):
        if len(part) < room:
            parts.append(part)
            room -= len(part) + 2
        else:
            left_out += 1
    if left_out:
        parts.append(f"Too long for this report: {counted(left_out, 'more section')}. The HTML report has everything.")
    return "\n\n".join(parts)


def _fence_for(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(ticks) + 1 for ticks in re.findall("`+", text))])


def _span(text: str) -> str:
    line = one_line(shown(text), 100)
    fence = _fence_for(line, 1)
    if "`" in line:
        line = f" {line} "
    return f"{fence}{line}{fence}" if line else ""


def _block(text: str, language: str = "text") -> str:
    """Return a code block of text that is masked already."""
    fence = _fence_for(text, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def _quote(value: object) -> str:
    return _block(clipped(as_text(value), _LONGEST_QUOTE))


def _table(heading: str, rows: Iterable[list[str]]) -> str:
    lines = [f"| {heading} |", "|---" * (heading.count("|") + 1) + "|"]
    # A backslash before a bar would undo that bar's escape, so it becomes a look-alike.
    lines += ["| " + " | ".join(cell.replace("\\|", "⧵|").replace("|", "\\|") for cell in row) + " |" for row in rows]
    return "\n".join(lines)


def _folded(title: str, *parts: str) -> str:
    return "\n\n".join([f"<details><summary>{title}</summary>", *parts, "</details>"])


def _outcome(report: Report) -> Iterator[str]:
    run = report.run
    yield f"## {MARKS[run.status]} {_span(run.name)}: {run.status}"
    if purpose := purpose_of(run):
        yield _span(purpose)
    facts = [f"Run `{run.run_id[:8]}`", moment(run.started_at), f"{duration(run.elapsed)} of work"]
    if run.usage.tokens:
        facts += [dollars(run.usage.cost), counted(run.usage.tokens, "token")]
    yield " · ".join(facts)
    for title, value in (("Error", run.error and run.error.message), ("Reason", run.reason), ("Result", run.result)):
        if value is not None:
            yield f"### {title}\n\n{_quote(value)}"


def _steps(report: Report) -> Iterator[str]:
    def row(step: Step) -> list[str]:
        detail = report.details[step.node.id]
        note = _span(step.node.error.message) if step.node.error else ""
        if detail.question and step.status == "completed":
            note = f"Answered {_span(answer_text(detail.result))}"
        return [_span(step.title), step.node.kind, f"{MARKS[step.status]} {step.status}", step.took, step.cost, note]

    if not report.steps:
        return
    most_telling = sorted(report.steps, key=lambda step: (step.status == "completed", step.node.kind == "tool"))
    steps = sorted(most_telling[:_MOST_ROWS], key=lambda step: step.node.index)
    yield "### Steps"
    yield _table("Step | Kind | Status | Time | Cost | Note", map(row, steps))
    if len(report.steps) > _MOST_ROWS:
        yield f"And {counted(len(report.steps) - _MOST_ROWS, 'more step')}."
    else:
        nodes = [attrs.evolve(step.node, name=step.title, question=None, key=None) for step in report.steps]
        yield _folded("Graph", _block(as_mermaid(attrs.evolve(report.run, nodes=tuple(nodes))), "mermaid"))


def _costs(report: Report) -> Iterator[str]:
    if costs := cost_by_stage(report.run):
        yield "### Cost by stage"
        rows = (
            [_span(each.name), f"{each.count:,}", f"{each.usage.tokens:,}", dollars(each.usage.cost)] for each in costs
        )
        yield _table("Stage | Times | Tokens | Cost", rows)


def _files(changes: Changes) -> Iterator[str]:
    if changes.files or changes.notes:
        yield f"### Changes: {counted(len(changes.files), 'file')}, {changes.totals}"
    yield from map(_quote, changes.notes)
    if files := [each.file for each in changes.files[:_MOST_ROWS]]:
        rows = ([_span(file.path), file.status, f"+{file.added:,} -{file.removed:,}"] for file in files)
        yield _table("File | Change | Lines", rows)


def _folded_parts(report: Report) -> Iterator[str]:
    if patches := ["\n".join([shown(each.file.path), *each.lines]) for each in report.changes.files if each.lines]:
        yield _folded("Diff", _block("\n\n".join(patches), "diff"))
    for step in report.steps:
        result = report.details[step.node.id].result
        if step.node.kind == "stage" and result:
            answer = result.get("text") if result.get("value") is None else result["value"]
            name = html.escape(step.title)
            yield _folded(f"The answer of <code>{name}</code>", _quote(answer))
