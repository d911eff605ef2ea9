"""Replies as text for people. A reply with no form of its own is shown as indented JSON."""

import dataclasses
import itertools
import json
import textwrap
import time
from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from atomic.actors.requests import RequestOutcome, TaskView
from atomic.cli.file_text import diff_body, diff_notes
from atomic.control.drawing import MARKS
from atomic.control.file_views import FilesOutcome, RunDiff
from atomic.control.node_views import NodeView
from atomic.control.operations.definitions import Discovered, InputInfo, WorkflowInfo
from atomic.control.operations.inspection import Transcript
from atomic.control.step_details import StageDetail
from atomic.control.step_output import Printed
from atomic.control.views import PendingInput, RunView
from atomic.delivery.review_diff import ReviewDiff
from atomic.journal.codec import as_json
from atomic.values.command_text import without_colours
from atomic.values.leftovers import Leftover
from atomic.values.records import Json, to_json
from atomic.values.terminal import dollars, duration, one_line
from atomic.values.usage import Usage, cached_text

MOST_NODES = 40
"""How many of a run's steps `atomic status` shows."""


def join_present(separator: str, *parts: str | None) -> str:
    """Join those of the parts that are not empty."""
    return separator.join(filter(None, parts))


def count_of(number: int, noun: str) -> str:
    """Return a number with its noun, as in `1 run` and `1,200 runs`."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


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
    lines = [question.message, *numbered(question.choices or ())]
    if question.details is not None:
        lines.insert(0, value_text(question.details))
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


def _result_text(result: object) -> str:
    return "" if result is None else value_text(result)


def _node_row(node: NodeView) -> list[str]:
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


def _run(run: RunView) -> str:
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
        table(map(_node_row, nodes)),
        _messages(run),
        "\n".join(run.logs[-10:]),
        _result_text(run.result),
        ending(run),
    )


def _run_row(run: RunView) -> list[str]:
    note = run.awaiting_input[0].message if run.awaiting_input else ", ".join(run.active_stages)
    if not note and run.error:
        note = run.error.message
    if not note and run.identity != run.run_id:
        note = run.identity
    cost = dollars(run.usage.cost) if run.usage.cost else ""
    started = _local_time(run.started_at)
    return [run.run_id, run.name, run.status, started, duration(run.elapsed), run.progress, cost, one_line(note, 60)]


def _input_row(each: InputInfo) -> list[str]:
    need = "required" if each.required else f"default {json.dumps(each.default)}"
    return [each.name, each.type, need, each.description]


def _model_row(model: Json) -> list[str]:
    return [model["fullId"], f"{model['contextWindow']:,} tokens", "default" if model["isCurrent"] else ""]


def _transcript(reply: Transcript) -> str:
    blocks = []
    for entry in reply.entries:
        heading = join_present(" ", entry["role"].replace("_", " "), entry["toolName"], entry["sender"])
        if entry["isError"]:
            heading += ", failed"
        blocks.append(f"[{heading}]\n{textwrap.indent(entry['text'], '  ')}")
    return join_present("\n", *blocks, reply.transcript_path)


def _stage(detail: StageDetail) -> str:
    if detail.diff is not None:
        return detail.diff.removesuffix("\n")
    parts = [table([_node_row(detail.node)])]
    if detail.asked:
        parts.append(f"Asked: {detail.asked}")
    if routing := detail.routing:
        chosen = f"Routed to {', then '.join(routing['ranked'])}, out of {len(routing['candidates'])} eligible."
        parts.append(routing.get("warning") or chosen)
    if detail.settled_by:
        parts.append(f"Settled by {detail.settled_by}")
    if detail.node.error:
        parts.append((detail.traceback or "") + detail.node.error.message)
    return join_present("\n", *parts, _result_text(detail.result), detail.source)


def _outcome(outcome: RequestOutcome) -> str:
    lines = [outcome.message]
    lines += [f"Step {each.name!r} did not stop, and may still act." for each in outcome.abandoned_tools]
    if outcome.next_step:
        lines.append(f"Continue with: {outcome.next_step}")
    return "\n".join(lines)


def _tasks(tasks: Sequence[TaskView]) -> str:
    rows = table([task["id"], task["kind"], task["outcome"], task["text"]] for task in tasks)
    return join_present("\n\n", rows, *(task["output"].rstrip("\n") for task in tasks))


def _logs(pieces: Sequence[Printed]) -> str:
    blocks = []
    for (_, title), group in itertools.groupby(pieces, lambda piece: (piece.step_id, piece.title)):
        text = without_colours("".join(piece.text for piece in group))
        blocks.append(f"==> {title or 'log'} <==\n{text.rstrip()}")
    return "\n".join(blocks)


def _leftover_line(leftover: Leftover) -> str:
    if leftover.removed:
        return f"Remove {leftover.kind} {leftover.name}"
    return f"Keep   {leftover.kind} {leftover.name}: {leftover.reason}"


def render(reply: Any) -> str:
    """Return any operation's reply as text. It is not yet safe for a terminal: `output.show` makes it so."""
    match reply:
        case str():
            return reply
        case []:
            return "None."
        case RunView() if "__str__" in vars(type(reply)):  # A dry run has a form of its own.
            return str(reply)
        case RunView():
            return _run(reply)
        case [RunView(), *_]:
            return table(map(_run_row, reply))
        case [NodeView(), *_]:
            return table(map(_node_row, reply))
        case [Printed(), *_]:
            return _logs(reply)
        case [Leftover(), *_]:
            return "\n".join(map(_leftover_line, reply))
        case [InputInfo(), *_]:
            return table(map(_input_row, reply))
        case [{"fullId": _}, *_]:
            return table(map(_model_row, reply))
        case [{"kind": "command" | "subagent", "outcome": _}, *_]:
            return _tasks(reply)
        case [str(), *_]:  # Not a table, which would cut them: a withdrawn message is kept nowhere else.
            return "\n\n".join(reply)
        case RequestOutcome():
            return _outcome(reply)
        case WorkflowInfo(name, description, inputs, source):
            return join_present("\n\n", f"{name}  {source or ''}", description, table(map(_input_row, inputs)))
        case Discovered(workflows, diagnostics):
            rows = ([each.name, each.origin or "", each.description.partition("\n")[0]] for each in workflows)
            problems = (f"{each['code']} {each['source']}: {each['message']}" for each in diagnostics)
            return "\n".join([table(rows), *problems])
        case RunDiff():
            return join_present("\n", diff_body(reply), *diff_notes(reply))
        case ReviewDiff():
            return str(reply)
        case FilesOutcome():
            return reply.message
        case StageDetail():
            return _stage(reply)
        case Transcript():
            return _transcript(reply)
        case _:
            return value_text(to_json(reply))
