"""`AGENTS.md` and `CLAUDE.md`: standing instructions from the user and the project."""

import os
from pathlib import Path

from atomic.agent.resources.documents import read_text
from atomic.agent.services import Services
from atomic.values.errors import InvalidInput
from atomic.values.settings import agent_dir, find_project

_NAMES = ("agents.md", "claude.md")


def context_files(cwd: Path, services: Services) -> dict[Path, str]:
    """The user's, then those from the project's root down to `cwd`. A text that repeats is given once."""
    cwd = cwd.resolve()
    root, own = find_project(cwd), agent_dir()
    found: dict[Path, str] = {}
    for folder in (own, *(each for each in (*reversed(cwd.parents), cwd) if each.is_relative_to(root))):
        names = os.listdir(folder) if os.access(folder, os.R_OK) else ()
        for path in sorted(folder / name for name in names if name.lower() in _NAMES):
            try:
                if folder != own and not Path(os.path.realpath(path)).is_relative_to(root):
                    raise InvalidInput("it links to a file outside the project.")
                if (text := read_text(path).strip()) and text not in found.values():
                    found[path] = text
            except (InvalidInput, OSError) as error:
                services.diagnose(str(path), f"{path} was left out: {error}")
    return found
