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
    return [settings.project / ".atomic", agent_dir(), *packages, *configured_places(settings)]


def configured_places(settings: Settings) -> list[Path]:
    """Return the paths that the settings `workflowPaths` and `packages` name. They need not exist.

    An entry of the wrong shape is left out, since nothing is loaded from it and discovery reports it.
    """
    places = []
    for layer in settings.layers:
        for key in ("workflowPaths", "packages"):
            entries = layer.values.get(key)
            for entry in entries if isinstance(entries, list) else ():
                path = entry.get("source") if isinstance(entry, dict) else entry
                if isinstance(path, str) and "\0" not in path:
                    places.append(layer.base / os.path.expanduser(path))
    return places
