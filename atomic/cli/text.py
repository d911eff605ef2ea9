"""Runs, steps, tables and values, as text for people."""

import dataclasses
import json
import time
from collections.abc import Iterable, Sequence

import attrs

from atomic.control.drawing import MARKS
from atomic.control.node_views import NodeView
from atomic.control.views import PendingInput, RunView
from atomic.journal.codec import as_json
from atomic.values.terminal import dollars, duration, one_line
from atomic.values.usage import Usage, cached_text

MOST_NODES = 40
"""How many of a run's steps `atomic status` shows."""


def join_present(separator: str, *parts: str | None) -> str:
    """Join those of the parts that are not empty."""
    return separator.join(filter(None, parts))


def table(rows: Iterable[Sequence[str]]) -> str:
    """Return the rows in aligned columns, with each cell cut to one line."""
    cells = [[one_line(cell, 100) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def value_text(value: object) -> str:
    """Return a value as indented JSON, unless it is text or a record that has its own `__str__`."""
    is_record = attrs.has(type(value)) or dataclasses.is_dataclass(value)
    if isinstance(value, str) or (is_record and type(value).__str__ is not object.__str__):
        return str(value)
    return json.dumps(as_json(value), indent=2, ensure_ascii=False)


def spend(usage: Usage) -> str:
    """Return the tokens, the cost and the share of input from the prompt cache, or nothing if no token was used."""
    if not usage.tokens:
        return ""
    cost = dollars(usage.cost) if usage.cost else ""
    return join_present(", ", f"{usage.tokens:,} tokens", cost, cached_text(usage))


def numbered(choices: Iterable[str]) -> list[str]:
    """Return a line for each choice, with the number by which it can be picked."""
    return [f"  {number}. {choice}" for number, choice in enumerate(choices, 1)]


def question_text(question: PendingInput) -> str:
    """Return a question's details, message and choices."""
    if question.kind == "questionnaire":
        return _questionnaire_text(question)
    lines = [question.message, *numbered(question.choices or ())]
    if question.details is not None:
        lines.insert(0, value_text(question.details))
    return "\n".join(lines)


def _questionnaire_text(question: PendingInput) -> str:
    """Return an agent's questions, each with its options, after the reason for asking again if there is one."""
    items = question.details["questions"]
    problem = question.message.removesuffix("\n".join(item["question"] for item in items))
    lines = problem.splitlines()
    for item in items:
        lines.append(item["question"] + (" (one or more)" if item.get("multiSelect") else ""))
        for option in item["options"]:
            lines.append("  - " + join_present(": ", option["label"], option.get("description", "")))
    if len(items) > 1:
        lines.append("""Answer with a JSON list that has an answer for each, such as '["This", ["That", "Those"]]'.""")
    return "\n".join(lines)


def headline(run: RunView) -> str:
    """Return one line with a run's name, status, time, spending and id."""
    facts = join_present(", ", duration(run.elapsed), spend(run.usage))
    return f"{MARKS[run.status]} {run.name} {run.status} ({facts}), run {run.run_id}"


def ending(run: RunView) -> str:
    """Return what a person needs to know of a run that has stopped. The last line says how to go on."""
    lines = []
    if run.forked_from:
        reused = sum(node.reused for node in run.nodes)
        ran = sum(bool(node.not_reused) for node in run.nodes)
        lines.append(f"Forked from {run.forked_from[:8]}: reused {reused:,} of {reused + ran:,} steps.")
    if run.reason and not run.error:
        lines.append(run.reason)
    lines += [f"Worktree {tree['path']}, on branch {tree['branch']}" for tree in run.worktrees]
    if run.error:
        lines.append((run.traceback or "") + run.error.message)
    if run.until and run.status == "blocked":
        lines.append(f"The block clears at {_local_time(run.until)}.")
    if run.until and run.status == "waiting":
        lines.append(f"Its wait ends at {_local_time(run.until)}.")
    lines += map(_open_question, run.awaiting_input[:10])
    error_says_how = run.error is not None and "atomic resume" in run.error.message
    if run.next_step and not error_says_how:
        lines.append(f"Continue with: {run.next_step}")
    elif run.status == "blocked" and not run.resumable:
        lines.append(f"Go on from its finished work, with other inputs if need be: atomic fork {run.run_id[:8]}")
    return "\n".join(lines)


def _open_question(question: PendingInput) -> str:
    text = question_text(question)
    if question.kind == "editor" and question.initial:
        text += f"\n{question.initial}"
    separator = " " if question.details is None else "\n"
    return f"Question {question.prompt_id} ({question.kind}):{separator}{text}"


def _local_time(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))


def result_text(result: object) -> str:
    """Return a result as text, or nothing for `None`."""
    return "" if result is None else value_text(result)


def node_row(node: NodeView) -> list[str]:
    """Return a step's cells in a table of steps."""
    name = f"{MARKS[node.mark]} {'· ' * node.depth}{node.title}"
    if node.queued:
        note = f"{node.queued} queued"
    elif node.reused:
        note = "reused"
    else:
        note = node.not_reused or ""
    status = f"{node.status}, exit {node.exit_code}" if node.exit_code else node.status
    took = duration(node.took_until(time.time()))
    return [name, status, took, node.id, node.model or "", spend(node.usage), note]


def _messages(run: RunView) -> str:
    rows = [[each["status"], f"{each['from']} → {each['to']}", each["message"]] for each in run.messages[-10:]]
    return f"Messages\n{table(rows)}" if rows else ""


def run_text(run: RunView) -> str:
    """Return all that `atomic status` says of one run."""
    started = f"{run.label}, started" if run.label else "Started"
    lines = [headline(run), f"{started} {_local_time(run.started_at)} in {run.cwd}"]
    if run.owner_pid:
        where = f" on {run.owner_host}" if run.owner_host else ""
        lines.append(f"Process {run.owner_pid}{where} has it.")
    if run.forks:
        lines.append(f"Forks: {', '.join(fork[:8] for fork in run.forks)}")
    if run.has_changes:
        lines.append(f"It changed files: atomic diff {run.run_id[:8]}")
    if run.summary:
        lines.append(run.summary)
    lines += run.warnings
    nodes: Sequence[NodeView] = run.nodes
    hidden = len(nodes) - MOST_NODES
    if hidden > 0:
        least_telling_first = sorted(nodes, key=lambda node: (node.status != "completed", node.index))
        nodes = sorted(least_telling_first[hidden:], key=lambda node: node.index)
        lines.append(f"{hidden:,} more steps: atomic stages {run.run_id[:8]}")
    return join_present(
        "\n\n",
        "\n".join(lines),
        table(map(node_row, nodes)),
        _messages(run),
        "\n".join(run.logs[-10:]),
        result_text(run.result),
        ending(run),
    )


def run_row(run: RunView) -> list[str]:
    """Return a run's cells in a table of runs."""
    note = run.awaiting_input[0].message if run.awaiting_input else ", ".join(run.active_stages)
    if not note and run.error:
        note = run.error.message
    if not note and run.identity != run.run_id:
        note = run.identity
    cost = dollars(run.usage.cost) if run.usage.cost else ""
    started = _local_time(run.started_at)
    return [run.run_id, run.name, run.status, started, duration(run.elapsed), run.progress, cost, one_line(note, 60)]
