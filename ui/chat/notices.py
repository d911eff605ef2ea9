"""A run's notices in a chat, without the words that are meant for the model."""

from atomic.control.lifecycle import Notice
from atomic.ui.chat.transcript import Transcript

_HEADINGS = {"heartbeat": "is still running", "budget_warning": "is near its budget"}
_NEXT = {"started": "connect", "resumed": "connect"} | dict.fromkeys(("paused", "quit", "failed", "blocked"), "resume")
_STYLES = {
    "completed": "success",
    "failed": "error",
    "blocked": "error",
    "budget_warning": "warning",
    "paused": "warning",
    "quit": "warning",
    "cancelled": "muted",
    "heartbeat": "muted",
}


def add_notice(transcript: Transcript, notice: Notice) -> None:
    run, kind = notice.run_id, notice.kind
    text = "\n".join(filter(None, [notice.detail, f"/workflow {_NEXT[kind]} {run}" if kind in _NEXT else ""]))
    if kind != "awaiting_input":  # The panel shows the question, and clears it once it is answered.
        title = f"{notice.name} {_HEADINGS.get(kind, kind)} · {run[:8]}"
        if kind == "heartbeat" and (last := transcript.blocks[-1]).title == title:
            last.text = text
        else:
            transcript.add("notice", text, title, _STYLES.get(kind, "accent"))
