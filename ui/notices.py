"""A run's notices in a chat, without the words that are meant for the model."""

from atomic.ui.transcript import Transcript
from atomic.values.records import Json

_HEADINGS = {"heartbeat": "is still running", "budget_warning": "is near its budget"}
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


def add_notice(transcript: Transcript, notice: Json) -> None:
    run, kind, text = notice["runId"], notice["kind"], notice["text"]
    connect, resume = f"/workflow connect {run}", f"/workflow resume {run}"
    said = {"started": connect, "resumed": connect, "paused": resume, "quit": resume, "cancelled": ""}
    text = said.get(kind, text.partition(f"(run {run})")[2].removeprefix(", which the user started,").strip(" ,"))
    text = text.removeprefix("ended as completed.").removeprefix("failed.").removeprefix("is blocked.").strip()
    text = text.removeprefix("is still running.").removeprefix("is near its budget.").strip()
    text += f"\n{resume}" if kind in ("failed", "blocked") else ""
    if kind != "awaiting_input":  # The panel shows the question, and clears it once it is answered.
        title = f"{notice['name']} {_HEADINGS.get(kind, kind)} · {run[:8]}"
        if kind == "heartbeat" and (last := transcript.blocks[-1]).title == title:
            last.text = text
        else:
            transcript.add("notice", text, title, _STYLES.get(kind, "accent"))
