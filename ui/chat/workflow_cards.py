"""What the card of a call of the `workflow` tool shows of its reply, which the model reads as JSON."""

import json

from atomic.control.drawing import MARKS
from atomic.ui.runs import status_mark
from atomic.ui.terminal.lines import Line, joined, paragraph, shorten
from atomic.ui.terminal.theme import STATUS_STYLES
from atomic.ui.widgets.values import laid_out
from atomic.values.records import Json
from atomic.values.terminal import one_line


def reply_rows(text: str, width: int, *, whole: bool) -> list[Line]:
    """Draw a reply: all of its fields if `whole` is set, or else what a person wants of it. No JSON gives no rows."""
    try:
        reply = json.loads(text)
    except (ValueError, RecursionError):
        return []
    if whole:
        return laid_out(reply, width)
    match reply:
        case _ if _is_run(reply):
            return [_headline(reply, width), *_outcome(reply, width)]
        case [_, *_] if all(map(_is_run, reply)):
            return [_headline(run, width) for run in reply]
        case {"action": _, "error": {"message": str(message)}}:
            return paragraph(message, width, "error")
        case {"status": _, "message": str(message)}:
            return paragraph(message, width, "muted")
        case {"workflows": [*workflows]} if all(isinstance(each, dict) for each in workflows):
            return [_workflow_row(each, width) for each in workflows]
    return laid_out(reply, width)


def _is_run(value: Json) -> bool:
    return isinstance(value, dict) and value.keys() >= {"runId", "name"} and str(value.get("status")) in MARKS


def _headline(run: Json, width: int) -> Line:
    status = run["status"]
    facts = [("bold", str(run["name"])), (STATUS_STYLES[status], status), ("muted", str(run["runId"])[:8])]
    return shorten([status_mark(status), *joined(facts)], width)


def _outcome(run: Json, width: int) -> list[Line]:
    match run:
        case {"error": {"message": str(message)}}:
            return paragraph(message, width, "error")
        case {"awaitingInput": [{"message": str(message)}, *_]}:
            return paragraph(f"? {message}", width, "question")
        case {"result": result} if result is not None:
            return laid_out(result, width)
    return []


def _workflow_row(workflow: Json, width: int) -> Line:
    description = one_line(str(workflow.get("description") or "").partition("\n")[0])
    return shorten([("", str(workflow.get("name"))), ("muted", f"  {description}")], width)
