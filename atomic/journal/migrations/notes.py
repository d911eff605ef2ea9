"""Version 1 kept most facts of a run as notes, with a name and any JSON. Each becomes a typed event."""

from typing import TypeVar

import msgspec

from atomic.journal import events, file_events, fork_events, plan_events, released_files
from atomic.journal.chats import SessionInfo
from atomic.values.records import Json, camel, from_json

S = TypeVar("S", bound=msgspec.Struct)


def event_for_note(at: float, name: str, value: Json) -> events.Event:
    """A note's name told its kind, and then what it was about."""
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
            return events.StageConfigured(at, int(about), _from_camel_case(value, events.StageSetup))
        case "withdrawn":
            return events.SteerWithdrawn(at, about, value)
        case "reply":
            return events.ReplyKept(at, about, events.Posted.from_json(value))
        case "info":
            return events.ChatDescribed(at, from_json(value, SessionInfo))
        case "fork" if about:
            return fork_events.ReuseDecided(at, int(about), fork_events.ReuseVerdict(*value))
        case "fork":
            repeated = {lost[end]: lost["why"] for lost in value.get("lost", ()) for end in ("first", "last")}
            plan = _from_camel_case(value, fork_events.ForkPlan)
            return fork_events.ForkPlanned(at, msgspec.structs.replace(plan, repeated=repeated))
        case "plan":
            return _plan_event(at, about, value)
    return _file_event(at, family, about, value)


def _from_camel_case(data: Json, kind: type[S]) -> S:
    """Return a record whose keys version 1 wrote in camelCase."""
    fields = {name: data[camel(name)] for name in kind.__struct_fields__ if camel(name) in data}
    return msgspec.convert(fields, kind, str_keys=True)


def _file_event(at: float, family: str, about: str, value: Json) -> file_events.FileEvent:
    match family, about:
        case "worktree", _:
            name = value["path"].rpartition("/")[2]
            return file_events.WorktreeOpened(at, value["path"], value["branch"], value["temporary"], name)
        case ("baseline", _) | ("files", "left") | ("parcel", "checkout") | ("inherited", "work"):
            return released_files.UnusedFileNote(at, f"{family} {about}", value)
        case "files", step:
            return released_files.PromptFilesRecorded(at, int(step), msgspec.convert(value, released_files.PromptFiles))
        case "parcel", "":
            return released_files.ChangesKept(at, msgspec.convert(value, released_files.Parcel | None))
        case "parcel", "seen":
            return released_files.ChangesSeen(at, msgspec.convert(value, released_files.Parcel | None))
        case "parcel", "through":
            return released_files.ScanFinished(at, "kept", value)
        case "seen", "through":
            return released_files.ScanFinished(at, "seen", value)
        case "seen", _:
            return released_files.UnusedFileNote(at, f"{family} {about}", value)
        case "untracked", "":
            return released_files.MadeFilesFound(at, msgspec.convert(value or {}, dict[str, released_files.MadeFile]))
        case "untracked", "through":
            return released_files.ScanFinished(at, "made", value)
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
