"""Finds the secrets in a project's `.env` files, which stay readable because its programs need them."""

import os
import re
from collections import deque
from pathlib import Path

from atomic.values.secrets import remember_variable

_FILE_NAME = r"\.env(?:rc|\..+)?|.+\.env"
_EXAMPLE_NAME = r"example|sample|template|\.dist$"
_ASSIGNMENT = (
    r"(?m)^[ \t#]*(?:export[ \t]+)?(?P<name>[A-Za-z_][\w.]*)[ \t]*=[ \t]*"
    r"""(?:"(?P<double>(?:\\.|[^"\\])*)"|'(?P<single>[^']*)'|(?P<bare>\S+(?:[ \t]+[^\s#]\S*)*))"""
)
_MOST_CHARACTERS_READ = 2**20
_MOST_FOLDERS = 300
_DEPENDENCY_FOLDERS = ("node_modules", "venv", "vendor", "target", "__pycache__")


def remember_env_file(path: Path) -> None:
    """Remember the secrets in a file, if it is named like a `.env` file and is no example of one."""
    if not _is_env_file(path.name) or not os.path.isfile(path):
        return
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            text = file.read(_MOST_CHARACTERS_READ)
    except OSError:
        return  # Then no agent can read it either.
    remember_env_text(path.name, text)


def _is_env_file(name: str) -> bool:
    return bool(re.fullmatch(_FILE_NAME, name)) and not re.search(_EXAMPLE_NAME, name)


def remember_env_text(name: str, text: str) -> None:
    """Do as `remember_env_file` does, for a file with this name and this text."""
    if not _is_env_file(name):
        return
    text = text[:_MOST_CHARACTERS_READ].removeprefix("\N{BYTE ORDER MARK}")
    for found in re.finditer(_ASSIGNMENT, text):
        quoting = found.lastgroup or "bare"
        value = found[quoting]
        if not re.match(r"\$[{(]|\$[A-Z0-9_]+$", value):  # That refers to another variable, or to a command.
            remember_variable(found["name"], value, text[found.start("name") : found.start(quoting)])


def find_env_files(root: Path) -> list[Path]:
    """Return the files that are named like `.env` in a folder and in the shallowest of the folders inside it."""
    files = []
    folders = deque([str(root)])
    for _ in range(_MOST_FOLDERS):
        if not folders:
            break
        try:
            with os.scandir(folders.popleft()) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        if not entry.name.startswith(".") and entry.name not in _DEPENDENCY_FOLDERS:
                            folders.append(entry.path)
                    elif ".env" in entry.name:
                        files.append(Path(entry.path))
        except OSError:
            continue
    return files
