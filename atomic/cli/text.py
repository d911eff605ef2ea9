"""Replies as text for people. A reply with no form of its own is shown as indented JSON."""

import dataclasses
import json
import textwrap
import time
from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from atomic.actors.requests import Outcome, TaskView
from atomic.control.drawing import MARKS
from atomic.control.node_views import NodeView
from atomic.control.operations.definitions import Discovered, InputInfo, WorkflowInfo
from atomic.control.operations.inspection import Transcript
from atomic.control.step_details import StageDetail
from atomic.control.views import PendingInput, RunView
from atomic.journal.codec import as_json
from atomic.values.records import to_json
from atomic.values.terminal import dollars, duration, one_line
from atomic.values.usage import Usage

MOST_NODES = 40


def table(rows: Iterable[Sequence[str]]) -> str:
    cells = [[one_line(cell, 100) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def value_text(value: object) -> str:
    """A record that has its own `__str__` is shown by that."""
    is_record = attrs.has(type(value)) or dataclasses.is_dataclass(value)
    if isinstance(value, str) or (is_record and type(value).__str__ is not object.__str__):
        return str(value)
    return json.dumps(as_json(value), indent=2, ensure_ascii=False)


def spend(usage: Usage) -> str:
    return f"{usage.tokens:,} tokens" + (f", {dollars(usage.cost)}" if usage.cost else "") if usage.tokens else ""


def _clock(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))


def _node_row(node: NodeView) -> list[str]:
    name = f"{MARKS[node.status]} {'· ' * node.depth}{node.title}"
    reuse = "reused" if node.reused else node.not_reused or ""
    note = f"{node.queued} queued" if node.queued else reuse
    return [name, node.status, duration(node.took), node.id, node.model or "", spend(node.usage), note]


def _lineage(run: RunView) -> list[str]:
    if not run.forked_from:
        return []
    reused, ran = sum(node.reused for node in run.nodes), sum(bool(node.not_reused) for node in run.nodes)
    return [f"Forked from {run.forked_from[:8]}: reused {reused:,} of {reused + ran:,} steps."]


def _messages(run: RunView) -> str:
    rows = [[each["status"], f"{each['from']} → {each['to']}", each["message"]] for each in run.messages[-10:]]
    return f"Messages\n{table(rows)}" if rows else ""


def question_text(question: PendingInput) -> str:
    lines = [] if question.details is None else [value_text(question.details)]
    lines.append(question.message)
    lines += [f"  {number}. {choice}" for number, choice in enumerate(question.choices or (), 1)]
    return "\n".join(lines)


def headline(run: RunView) -> str:
    facts = ", ".join(filter(None, [duration(run.elapsed), spend(run.usage)]))
    return f"{MARKS[run.status]} {run.name} {run.status} ({facts}), run {run.run_id}"


def ending(run: RunView) -> str:
    """What a person needs to know of a run that has stopped. The last line says how to go on."""
    lines = _lineage(run) + ([run.reason] if run.reason and not run.error else [])
    lines += [f"Worktree {tree['path']}, on branch {tree['branch']}" for tree in run.worktrees]
    lines += [(run.traceback or "") + run.error.message] if run.error else []
    lines += [f"The block clears at {_clock(run.until)}."] if run.until and run.status == "blocked" else []
    lines += [f"Its wait ends at {_clock(run.until)}."] if run.until and run.status == "waiting" else []
    for each in run.awaiting_input[:10]:
        text = question_text(each) + (f"\n{each.initial}" if each.kind == "editor" and each.initial else "")
        lines.append(f"Question {each.prompt_id} ({each.kind}):" + (" " if each.details is None else "\n") + text)
    if run.next_step and "atomic resume" not in (run.error.message if run.error else ""):
        lines.append(f"Continue with: {run.next_step}")
    elif run.status == "blocked" and not run.resumable:
        lines.append(f"Go on from its finished work, with other inputs if need be: atomic fork {run.run_id[:8]}")
    return "\n".join(lines)


def _run(run: RunView) -> str:
    lines = [
        headline(run),
        f"{f'{run.label}, started' if run.label else 'Started'} {_clock(run.started_at)} in {run.cwd}",
    ]
    where = f" on {run.owner_host}" if run.owner_host else ""
    lines += [f"Process {run.owner_pid}{where} has it."] if run.owner_pid else []
    lines += [f"Forks: {', '.join(fork[:8] for fork in run.forks)}"] if run.forks else []
    lines += [*filter(None, [run.summary]), *run.warnings]
    nodes = run.nodes
    if (hidden := len(nodes) - MOST_NODES) > 0:
        nodes = tuple(
            sorted(sorted(nodes, key=lambda n: (n.status != "completed", n.index))[hidden:], key=lambda n: n.index)
        )
        lines.append(f"{hidden:,} more steps: atomic stages {run.run_id[:8]}")
    parts = ["\n".join(lines), table(map(_node_row, nodes)), _messages(run), "\n".join(run.logs[-10:])]
    parts += ["" if run.result is None else value_text(run.result), ending(run)]
    return "\n\n".join(filter(None, parts))


def _run_row(run: RunView) -> list[str]:
    doing = run.awaiting_input[0].message if run.awaiting_input else ", ".join(run.active_stages)
    note = doing or (run.error.message if run.error else "") or ("" if run.identity == run.run_id else run.identity)
    cost = dollars(run.usage.cost) if run.usage.cost else ""
    times = _clock(run.started_at), duration(run.elapsed)
    return [run.run_id, run.name, run.status, *times, run.progress, cost, one_line(note, 60)]


def _input_row(each: InputInfo) -> list[str]:
    return [
        each.name,
        each.type,
        "required" if each.required else f"default {json.dumps(each.default)}",
        each.description,
    ]


def _transcript(reply: Transcript) -> str:
    blocks = []
    for entry in reply.entries:
        who = " ".join(filter(None, [entry["role"].replace("_", " "), entry["toolName"], entry["sender"]]))
        blocks.append(f"[{who}{', failed' * entry['isError']}]\n{textwrap.indent(entry['text'], '  ')}")
    return "\n".join(blocks + ([reply.transcript_path] if reply.transcript_path else []))


def _stage(detail: StageDetail) -> str:
    if detail.diff is not None:
        return detail.diff.removesuffix("\n")
    parts = [table([_node_row(detail.node)]), detail.asked and f"Asked: {detail.asked}"]
    if routing := detail.routing:
        chosen = f"Routed to {', then '.join(routing['ranked'])}, out of {len(routing['candidates'])} eligible."
        parts += [routing.get("warning") or chosen]
    parts += [f"Settled by {detail.settled_by}"] if detail.settled_by else []
    parts += [(detail.traceback or "") + detail.node.error.message] if detail.node.error else []
    return "\n".join(filter(None, [*parts, "" if detail.result is None else value_text(detail.result), detail.source]))


def _outcome(outcome: Outcome) -> str:
    lines = [f"Step {each.name!r} did not stop, and may still act." for each in outcome.abandoned_tools]
    lines += [f"Continue with: {outcome.next_step}"] if outcome.next_step else []
    return "\n".join([outcome.message, *lines])


def _tasks(tasks: Sequence[TaskView]) -> str:
    rows = table([task["id"], task["kind"], task["outcome"], task["text"]] for task in tasks)
    return "\n\n".join(filter(None, [rows, *(task["output"].rstrip("\n") for task in tasks)]))


def render(reply: Any) -> str:
    match reply:
        case str():
            return reply
        case []:
            return "None."
        case RunView() if "__str__" in vars(type(reply)):
            return str(reply)
        case RunView():
            return _run(reply)
        case [RunView(), *_]:
            return table(map(_run_row, reply))
        case [NodeView(), *_]:
            return table(map(_node_row, reply))
        case [InputInfo(), *_]:
            return table(map(_input_row, reply))
        case [{"fullId": _}, *_]:
            return table([m["fullId"], f"{m['contextWindow']:,} tokens", "default" * m["isCurrent"]] for m in reply)
        case [{"kind": "command" | "subagent", "outcome": _}, *_]:
            return _tasks(reply)
        case [str(), *_]:  # Not a table, which would cut them: a withdrawn message is kept nowhere else.
            return "\n\n".join(reply)
        case Outcome():
            return _outcome(reply)
        case WorkflowInfo(name, description, inputs, source):
            return "\n\n".join(filter(None, [f"{name}  {source or ''}", description, table(map(_input_row, inputs))]))
        case Discovered(workflows, diagnostics):
            rows = ([each.name, each.origin or "", each.description.partition("\n")[0]] for each in workflows)
            return "\n".join([table(rows), *(f"{d['code']} {d['source']}: {d['message']}" for d in diagnostics)])
        case StageDetail():
            return _stage(reply)
        case Transcript():
            return _transcript(reply)
        case _:
            return value_text(to_json(reply))
