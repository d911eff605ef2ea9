"""What the main chat remembers between starts: what was typed in each project, and the chosen model."""

import contextlib
import hashlib
import os
from pathlib import Path

from atomic.values.errors import InvalidConfig
from atomic.values.records import Json
from atomic.values.secrets import hide_keys
from atomic.values.settings import Settings, agent_dir, find_project, read_config, write_config

_MOST_ENTRIES = 200
_LONGEST_ENTRY = 10_000


def read_history(cwd: Path) -> list[str]:
    """Return what was sent in the project's chats, oldest first."""
    entries = _read(_history_file(cwd)).get("entries")
    return [entry for entry in entries if isinstance(entry, str)] if isinstance(entries, list) else []


def add_to_history(cwd: Path, text: str) -> None:
    """Keep a message for later starts, unless it is very long or may hold a key. A full disk only loses the entry."""
    if len(text) > _LONGEST_ENTRY or text.startswith("/log") or hide_keys(text) != text:
        return
    entries = [entry for entry in read_history(cwd) if entry != text]  # Another chat may have added some.
    with contextlib.suppress(OSError):
        write_config(_history_file(cwd), {"entries": [*entries, text][-_MOST_ENTRIES:]})


def remember_model(settings: Settings, model: str) -> None:
    """Make this the model of new chats. It is no setting, so that it does not change what runs cost."""
    write_config(_model_file(), {"model": model, "insteadOf": _configured_model(settings)})


def remembered_model(settings: Settings) -> str | None:
    """Return the model that the user last chose, unless the configured default has changed since."""
    choice = _read(_model_file())
    model = choice.get("model")
    return model if isinstance(model, str) and choice.get("insteadOf") == _configured_model(settings) else None


def _configured_model(settings: Settings) -> str:
    return os.environ.get("ATOMIC_MODEL", "").strip() or settings.get("defaultModel", str, "")


def _model_file() -> Path:
    return agent_dir() / "app" / "model.json"


def _history_file(cwd: Path) -> Path:
    project = hashlib.sha256(os.fsencode(find_project(cwd.resolve()))).hexdigest()[:16]
    return agent_dir() / "app" / f"history-{project}.json"


def _read(path: Path) -> dict[str, Json]:
    """Return a file's content. A damaged one counts as empty, since no user wrote it and the next write mends it."""
    try:
        return dict(read_config(path))
    except InvalidConfig:
        return {}
