"""Where a run or a chat keeps its files outside the journal. Deleting it removes its folder."""

from pathlib import Path

from atomic.values.settings import atomic_home


def run_folder(run_id: str) -> Path:
    """Return the folder for a run's long command output, its output when detached, and files made on request."""
    return atomic_home() / "workflows/runs" / run_id


def run_output_folder(run_id: str) -> Path:
    """Return the part of a run's folder that its agents can read, which holds their commands' long output."""
    return run_folder(run_id) / "commands"


def chat_output_folder(chat_id: str) -> Path:
    """Return the folder that holds the long output of a chat's commands."""
    return atomic_home() / "chat-output" / chat_id
