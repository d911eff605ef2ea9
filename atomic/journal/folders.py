"""Where a run's folders are, and how a value that names them is carried to where they are on another host or in a fork.

The journal keeps paths as they were written, and knows where the folders were at the time. So a run that never moves
pays nothing, and a step that version 0.1.0 recorded follows the same rule as any other.
"""

import functools
import re
from collections.abc import Callable, Mapping

import msgspec

from atomic.values.records import Json

PROJECT = "/"
"""The name of the project's root among a run's folders. The others are `CHECKOUT` and the names of its worktrees."""

_PATH_START = r"(?:(?<![\w.~-])|(?<=\\[nt]))"
"""A path may also follow an escaped line break, as in JSON that is quoted in a prompt."""
_PATH_END = r"(?![\w-]|\.\w)"
"""`/srv/shop` is no part of `/srv/shop-2` or `/srv/shop.git`, but may end a sentence."""


class Folders(msgspec.Struct, frozen=True, dict=True):
    """The paths of a run's folders at one time, by name. If two have one path, the later name counts."""

    paths: Mapping[str, str]

    def with_paths(self, paths: Mapping[str, str]) -> "Folders":
        """Return these folders, with some added or moved."""
        return Folders({**self.paths, **paths})

    def carry(self, value: Json, to: "Folders") -> Json:
        """Return a value in whose texts each of these folders has the path that it has in `to`."""
        if to is self:
            return value
        return _map_texts(value, lambda text: self._replace(text, to.paths.get))

    def with_placeholders(self, text: str) -> str:
        """Return a text with names in place of these paths, so that its hash is the same wherever the folders are."""
        return self._replace(text, "<folder {}>".format)

    def _replace(self, text: str, new_path_of: Callable[[str], str | None]) -> str:
        if "/" not in text or not any(path in text for path in self._names):
            return text
        return self._pattern.sub(lambda found: new_path_of(self._names[found[0]]) or found[0], text)

    @functools.cached_property
    def _names(self) -> dict[str, str]:
        return {path: name for name, path in self.paths.items() if path != "/"}

    @functools.cached_property
    def _pattern(self) -> re.Pattern[str]:
        innermost_first = sorted(self._names, key=len, reverse=True)
        return re.compile(f"{_PATH_START}(?:{'|'.join(map(re.escape, innermost_first))}){_PATH_END}")


def _map_texts(value: Json, change: Callable[[str], str]) -> Json:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [_map_texts(item, change) for item in value]
    if isinstance(value, dict):
        return {change(key): _map_texts(item, change) for key, item in value.items()}
    return value
