"""Converts what format version 1 stored. Nothing outside this package knows that version.

Each row becomes exactly one row, because events and entries refer to each other by their positions.
"""

import re
from collections.abc import Iterable, Iterator

from atomic.journal.encoding import encode_event
from atomic.journal.leases import Execute
from atomic.journal.migrations.entries import convert_entry
from atomic.journal.migrations.notes import event_for_note
from atomic.journal.store import EVENTS
from atomic.values.records import Json, dump, load

_RUNS_AT_ONCE = 200


def convert_journal(execute: Execute) -> None:
    """Rewrite the rows of every run and chat. The caller has a transaction open, and commits it."""
    last_run = 0
    while runs := execute("select id from runs where id > ? order by id limit ?", [last_run, _RUNS_AT_ONCE]).fetchall():
        for (last_run,) in runs:
            rows = execute("select id, stream, body from events where run = ? order by id", [last_run]).fetchall()
            converted = convert_rows((stream, body) for _, stream, body in rows)
            for (row_id, _, old), (_, new) in zip(rows, converted, strict=True):
                if new is not old:
                    execute("update events set body = ? where id = ?", [new, row_id])


def convert_rows(rows: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
    """Convert one run's rows, each with its stream. A damaged row stays as it is, and is reported when it is read."""
    last_action = None
    for stream, body in rows:
        try:
            if stream != EVENTS:
                body = convert_entry(body)
            elif b'"run_noted"' in body or b'"run_changed"' in body:
                data = load(body)
                if data["type"] == "run_noted":
                    body = encode_event(event_for_note(data["at"], data["name"], data["value"]))
                elif data["type"] == "run_changed":
                    # Version 1 had one action for a process that takes a run up, and for the end of a pause.
                    if data.get("action") == "resume" and last_action == "pause":
                        body = dump(data | {"action": "unpause"})
                    if backend := _backend_to_log_in_to(data.get("error")):
                        body = dump(data | {"error": data["error"] | {"backend": backend}})
                    last_action = data.get("action")
        except Exception:
            pass
        yield stream, body


def _backend_to_log_in_to(error: Json) -> str | None:
    """Return what a blocked run needs a login for. Version 1 has that only in the error's sentence."""
    if not error or error["code"] != "auth_required":
        return None
    named = re.search(r"(?m)^(?:The agent |MCP server ')?([^\s/']+)\S* (?:needs a|refused access)", error["message"])
    return named[1] if named else None
