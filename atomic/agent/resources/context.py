"""Finds `AGENTS.md` and `CLAUDE.md`, the standing instructions of the user and the project."""

import os
from collections.abc import Callable
from pathlib import Path

from atomic.agent.resources.documents import read_text
from atomic.values.errors import InvalidInput
from atomic.values.settings import agent_dir, find_project

_FILE_NAMES = ("agents.md", "claude.md")


def context_files(cwd: Path, diagnose: Callable[[str, str], None]) -> dict[Path, str]:
    """Return the texts of the user's files, then of those from the project's root down to `cwd`.

    A text that repeats is given once. A file that cannot be used is reported to `diagnose`, and left out.
    """
    cwd = cwd.resolve()
    root = find_project(cwd)
    user_folder = agent_dir()
    project_folders = [folder for folder in (*reversed(cwd.parents), cwd) if folder.is_relative_to(root)]
    found: dict[Path, str] = {}
    for folder in (user_folder, *project_folders):
        for path in _instruction_files(folder):
            try:
                if folder != user_folder and not Path(os.path.realpath(path)).is_relative_to(root):
                    raise InvalidInput("it links to a file outside the project.")
                text = read_text(path).strip()
            except (InvalidInput, OSError) as error:
                diagnose(str(path), f"{path} was left out: {error}")
                continue
            if text and text not in found.values():
                found[path] = text
    return found


def _instruction_files(folder: Path) -> list[Path]:
    if not os.access(folder, os.R_OK):
        return []
    return sorted(folder / name for name in os.listdir(folder) if name.lower() in _FILE_NAMES)
