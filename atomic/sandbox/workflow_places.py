"""The places from which Atomic loads Python by itself, without anyone naming a file."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from atomic.values.settings import Layer, Settings, agent_dir


def workflow_places(settings: Settings, packages: Iterable[Path]) -> list[Path]:
    """Return the files and folders that hold workflows, extensions, or the settings that add more of them.

    Code there runs with all of the user's rights, so an agent that can write there can give itself any tool. The
    project's `.atomic` counts even while it is not trusted, since it may be trusted later.
    """
    return [settings.project / ".atomic", agent_dir(), *packages, *configured_places(settings)]


def configured_places(settings: Settings) -> list[Path]:
    """Return the paths that the settings `workflowPaths` and `packages` name, and the programs of `notify`.

    They need not exist. An entry of the wrong shape is left out, since nothing is loaded from it.
    """
    places = []
    for layer in settings.layers:
        for key in ("workflowPaths", "packages"):
            entries = layer.values.get(key)
            for entry in entries if isinstance(entries, list) else ():
                path = entry.get("source") if isinstance(entry, dict) else entry
                if isinstance(path, str) and "\0" not in path:
                    places.append(layer.base / os.path.expanduser(path))
        places += _notifier_files(layer)
    return places


def _notifier_files(layer: Layer) -> Iterator[Path]:
    """Yield the files beside the settings that notifiers' commands name. Those commands run outside the sandbox."""
    entries = layer.values.get("notify")
    for entry in entries if isinstance(entries, list) else ():
        command = entry.get("command") if isinstance(entry, dict) else None
        for position, word in enumerate(command if isinstance(command, list) else ()):
            if isinstance(word, str) and "\0" not in word and (path := layer.base / word).is_relative_to(layer.base):
                is_program = position == 0 and "/" in word
                if is_program or os.path.isfile(path):
                    yield path
