"""Turns a glob as a model writes it into one that ripgrep understands."""

import os
import re
from pathlib import Path

from atomic.agent.tools.protocol import ToolError

_SPECIAL = re.compile(r"[*?\[\]{}\\]")
_LEAVES_FOLDER = re.compile(r"(^|[/{,!])\.\.?/|(^!|[{,])(/|~/)")


def split_glob(start: Path, glob: str) -> tuple[Path, str | None]:
    """Return the folder that a glob names, and the glob to apply there, which is `None` if every file matches.

    ripgrep matches a glob only against paths below the folder that it searches. So the glob's leading folders, which
    may be absolute or hold `~` or `..`, become that folder.
    """
    written = glob
    if glob.startswith("!"):
        _refuse_if_outside(written, glob.replace("!./", "!", 1))
        return start, glob.replace("!./", "!/", 1)
    if glob.startswith("~") and "/" in glob:
        glob = os.path.expanduser(glob)
    anchored = "/" in glob
    if glob.startswith("/"):
        start = Path("/")
    parts = glob.split("/")
    # A name such as [id] is taken as it is written if something has that name.
    while len(parts) > 1 and (not _SPECIAL.search(parts[0]) or os.path.isdir(start / parts[0])):
        start /= parts.pop(0)
    rest = "/".join(parts)
    if rest in ("", "**", "**/*") or (rest == "*" and not anchored):
        return start, None  # ripgrep lets a glob override .gitignore, so one that matches every folder is left out.
    _refuse_if_outside(written, rest)
    if os.path.isfile(start / rest):
        rest = _SPECIAL.sub(r"\\\g<0>", rest)
    if rest.endswith("/"):
        rest += "**"
    return start, f"/{rest}" if anchored else f"**/{rest}"


def _refuse_if_outside(written: str, glob: str) -> None:
    if _LEAVES_FOLDER.search(glob):
        raise ToolError(
            f"The glob {written} cannot be searched: /, ~, . and .. can only start a glob, before any wildcard,"
            " brace or !. Give the folder as path, and search one folder at a time."
        )
