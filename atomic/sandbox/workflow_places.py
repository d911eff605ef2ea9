"""The places from which Atomic loads Python by itself, without anyone naming a file."""

import os
from collections.abc import Iterable
from pathlib import Path

from atomic.values.settings import Settings, agent_dir


def workflow_places(settings: Settings, packages: Iterable[Path]) -> list[Path]:
    """Return the files and folders that hold workflows, extensions, or the settings that add more of them.

    Code there runs with all of the user's rights, so an agent that can write there can give itself any tool. The
    project's `.atomic` counts even while it is not trusted, since it may be trusted later.
    """
    places = [settings.project / ".atomic", agent_dir(), *packages]
    for layer in settings.layers:
        for path in layer.get("workflowPaths", list[str]) or ():
            places.append(layer.base / os.path.expanduser(path))
    return places
