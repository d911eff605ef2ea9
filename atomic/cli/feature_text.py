"""The replies that are not runs or steps, as text for people."""

import itertools
import json
import textwrap
from collections.abc import Sequence
from typing import Any

from atomic.actors.requests import TaskView
from atomic.cli.file_text import diff_body, diff_notes
from atomic.cli.text import join_present, node_row, result_text, table, value_text
from atomic.control.file_views import FilesOutcome, RunDiff
from atomic.control.operations.definitions import Discovered, InputInfo, WorkflowInfo
from atomic.control.operations.inspection import Transcript
from atomic.control.step_details import StageDetail
from atomic.control.step_output import Printed
from atomic.delivery.review_diff import ReviewDiff
from atomic.values.command_text import without_colours
from atomic.values.leftovers import Leftover
from atomic.values.records import Json, to_json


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
    parts = [table([node_row(detail.node)])]
    if detail.asked:
        parts.append(f"Asked: {detail.asked}")
    if routing := detail.routing:
        chosen = f"Routed to {', then '.join(routing['ranked'])}, out of {len(routing['candidates'])} eligible."
        parts.append(routing.get("warning") or chosen)
    if detail.settled_by:
        parts.append(f"Settled by {detail.settled_by}")
    if detail.node.error:
        parts.append((detail.traceback or "") + detail.node.error.message)
    return join_present("\n", *parts, result_text(detail.result), detail.source)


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


def feature_text(reply: Any) -> str:
    """Return a reply as text. One with no form of its own is shown as indented JSON."""
    match reply:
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
