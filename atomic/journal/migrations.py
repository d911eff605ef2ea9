"""Converts what format version 1 stored. No other module knows that version.

Each row becomes exactly one row, because events and entries refer to each other by their positions.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from atomic.journal import events, file_events, fork_events, plan_events
from atomic.journal.encoding import encode_event
from atomic.journal.store import EVENTS
from atomic.values.records import Json, dump, from_json, load

Execute = Callable[[str, Sequence[Any]], Any]
"""Runs a statement in the open transaction, and returns a cursor."""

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
                    body = encode_event(_event_for_note(data["at"], data["name"], data["value"]))
                elif data["type"] == "run_changed":
                    # Version 1 had one action for a process that takes a run up, and for the end of a pause.
                    if data.get("action") == "resume" and last_action == "pause":
                        body = dump(data | {"action": "unpause"})
                    last_action = data.get("action")
        except Exception:
            pass
        yield stream, body


def convert_entry(body: bytes) -> bytes:
    """Convert one entry of a conversation."""
    return body


def _event_for_note(at: float, name: str, value: Json) -> events.Event:
    """Version 1 kept most facts as notes. A note's name told its kind, and then what it was about."""
    family, _, about = name.partition(" ")
    match family:
        case "warning":
            kind, _, subject = about.partition(" ")
            return events.Warned(at, kind, value, subject)
        case "models":
            return events.ModelsListed(at, tuple(value))
        case "source":
            return events.SourceMoved(at, value)
        case "summary":
            return events.Summarized(at, value["text"], value["through"])
        case "wrap_up":
            dimension, cap = about.split()
            return events.WrappedUp(at, dimension, float(cap), value)
        case "crashes":
            return events.CrashesCounted(at, *(value or (0, 0)))
        case "stage":
            return events.StageConfigured(at, int(about), from_json(value, events.StageSetup))
        case "withdrawn":
            return events.SteerWithdrawn(at, about, value)
        case "reply":
            return events.ReplyKept(at, about, from_json(value, events.Posted))
        case "info":
            return events.ChatDescribed(at, value)
        case "fork" if about:
            return fork_events.ReuseDecided(at, int(about), fork_events.Verdict(*value))
        case "fork":
            return fork_events.ForkPlanned(at, from_json(value, fork_events.ForkPlan))
        case "plan":
            return _plan_event(at, about, value)
    return _file_event(at, family, about, value)


def _file_event(at: float, family: str, about: str, value: Json) -> file_events.FileEvent:
    match family, about:
        case "worktree", _:
            return file_events.WorktreeOpened(at, value["path"], value["branch"], value["temporary"])
        case "baseline", step:
            return file_events.BaselineTaken(at, int(step), value)
        case "files", "left":
            return file_events.FinalContentsRecorded(at, value)
        case "files", step:
            return file_events.PromptFilesRecorded(at, int(step), from_json(value, file_events.PromptFiles))
        case "parcel", "":
            return file_events.ChangesKept(at, from_json(value, file_events.Parcel | None))
        case "parcel", "seen":
            return file_events.ChangesSeen(at, from_json(value, file_events.Parcel | None))
        case "parcel", "checkout":
            return file_events.CheckoutMarked(at, value)
        case "parcel", "through":
            return file_events.ScanFinished(at, "kept", value)
        case "seen", "through":
            return file_events.ScanFinished(at, "seen", value)
        case "seen", step:
            return file_events.ToolScanned(at, int(step))
        case "untracked", "":
            return file_events.MadeFilesFound(at, from_json(value or {}, dict[str, file_events.MadeFile]))
        case "untracked", "through":
            return file_events.ScanFinished(at, "made", value)
        case "inherited", "work":
            return file_events.WorkInherited(at, from_json(value, file_events.Work))
    raise ValueError(f"Version 1 had no note {family} {about}.")


def _plan_event(at: float, name: str, value: Json) -> plan_events.PlanEvent:
    family, _, about = name.partition(" ")
    match family:
        case "":
            return plan_events.PlanBegun(at, value["definition"], value["cwd"], value["launchedIn"], value["handoffs"])
        case "folder":
            return plan_events.PlanFolderChosen(at, value)
        case "stage":
            return plan_events.PlanStageBegun(at, about, value["phase"], value.get("output"), value.get("revision"))
        case "turn":
            turn, _, stage = about.partition(" ")
            return plan_events.HandedIn(at, stage, int(turn), value)
        case "submitted":
            return plan_events.OutputSubmitted(at, about, value)
        case "patch":
            return plan_events.PatchOpened(at, int(about), value["requests"], value["replanner"])
        case "decision":
            return plan_events.PatchDecided(at, int(about), value["decision"], value.get("definition"))
    raise ValueError(f"Version 1 had no note plan {name}.")
