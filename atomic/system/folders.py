"""Where a run or a chat keeps its files outside the journal. Deleting it removes its folder."""

from pathlib import Path

from atomic.values.settings import atomic_home


def run_folder(run_id: str) -> Path:
    """Return the folder for a run's long command output, its output when detached, and files made on request."""
    return atomic_home() / "workflows/runs" / run_id


def run_output_folder(run_id: str) -> Path:
    """Return the part of a run's folder that its agents can read, which holds their commands' long output."""
    return run_folder(run_id) / "commands"


def step_log_folder(run_id: str) -> Path:
    """Return the folder with a log of each step whose command has printed. Agents cannot read it."""
    return run_folder(run_id) / "steps"


def step_log_file(run_id: str, step_id: str) -> Path:
    """Return the file that has what one step's command has printed."""
    return step_log_folder(run_id) / f"{step_id.partition(':')[2]}.log"


def chat_output_folder(chat_id: str) -> Path:
    """Return the folder that holds the long output of a chat's commands."""
    return atomic_home() / "chat-output" / chat_id
