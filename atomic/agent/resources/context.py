"""Finds the standing instructions of the user and the project: `AGENTS.md`, `CLAUDE.md`, rules, and their imports."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from atomic.agent.resources import rules
from atomic.agent.resources.front_matter import MarkdownFile, read_text
from atomic.agent.resources.markdown import pieces
from atomic.agent.tools.file_access import FileAccess
from atomic.agent.tools.protocol import ToolError
from atomic.sandbox.policy import real
from atomic.values import limits
from atomic.values.errors import InvalidInput
from atomic.values.secrets import hide_keys
from atomic.values.settings import agent_dir

_FILE_NAMES = ("agents.md", "claude.md", "claude.local.md")
_IMPORT = re.compile(r"(?<![^\s(*])@((?:\\ |[^\s()*])+)")
_IMPORT_DEPTH = 5
_INSTALLED_PACKAGES = ("node_modules", "site-packages", "vendor")
"""Instructions in these folders were written by strangers."""


def standing_instructions(files: FileAccess, diagnose: Callable[[str, str], None]) -> dict[str, str]:
    """Return the user's instructions, then those from the project's root down to the agent's folder, by path.

    A text that repeats is given once. A file that cannot be used is reported to `diagnose`, and left out.
    """
    reader = _InstructionReader(files, diagnose)
    for path in _instruction_files(agent_dir()):
        reader.add(path, is_users=True)
    for folder in files.own_folders:
        reader.add_folder(folder)
    return reader.found


def subfolder_instructions(
    paths: Iterable[str], files: FileAccess, diagnose: Callable[[str, str], None]
) -> dict[str, str]:
    """Return the instructions of the folders between the agent's own and these files, and the rules that name them."""
    used = [Path(os.path.normpath(files.cwd / path)) for path in paths]
    if not used:
        return {}
    folders: set[Path] = set()
    for path in used:
        inside = Path(os.path.relpath(path, files.cwd))
        if ".." not in inside.parts and set(inside.parts).isdisjoint(_INSTALLED_PACKAGES):
            folders.update(files.cwd / folder for folder in inside.parents[:-1])
    reader = _InstructionReader(files, diagnose)
    for folder in sorted(folders):
        reader.add_folder(folder)
    for folder in (*files.own_folders, *sorted(folders)):
        reader.add_rules(folder, used)
    return reader.found


def check_project_file(path: Path, root: Path, files: FileAccess) -> None:
    """Raise `InvalidInput` unless a file that the project names is inside it, and an agent could read it there."""
    if not real(path).is_relative_to(root):
        raise InvalidInput("it leads to a file outside the project.")
    _check_readable(path, files)


def _check_readable(path: Path, files: FileAccess) -> None:
    try:
        with files.reading(str(path)):  # This also registers the secrets of a `.env` file, so that they are masked.
            return
    except ToolError:
        raise InvalidInput("the sandbox hides it from agents.") from None


class _InstructionReader:
    """Collects files of instructions, each followed by those that it imports."""

    def __init__(self, files: FileAccess, diagnose: Callable[[str, str], None]) -> None:
        self._files = files
        self._diagnose = diagnose
        self._seen: set[Path] = set()
        self._imported_bytes = 0
        self._root = files.own_folders[0]
        self.found: dict[str, str] = {}
        """The texts by path. A project's paths are relative, so that its worktrees share a prompt cache."""

    def add_folder(self, folder: Path) -> None:
        for path in (*_instruction_files(folder), *_instruction_files(folder / ".claude")):
            self.add(path, is_users=False)
        self.add_rules(folder, None)

    def add_rules(self, folder: Path, used: Sequence[Path] | None) -> None:
        """Add the folder's rules whose `paths` name one of the `used` files, or with `None`, those that always hold."""
        for path in rules.rule_files(folder):
            try:
                check_project_file(path, self._root, self._files)
                globs = rules.globs_of(MarkdownFile.read(path))
            except (InvalidInput, OSError) as error:
                if used is None:
                    self._diagnose("instructions", f"{os.path.relpath(path, self._files.cwd)} was left out: {error}")
                continue
            if used is None:
                applies = not globs
            else:
                inside = (each.relative_to(folder) for each in used if each.is_relative_to(folder))
                applies = any(rules.matches(globs, str(each)) for each in inside)
            if applies:
                self.add(path, is_users=False)

    def add(self, path: Path, *, is_users: bool, depth: int = 0) -> None:
        if real(path) in self._seen:
            return
        self._seen.add(real(path))
        name = os.path.normpath(path) if is_users else os.path.relpath(path, self._files.cwd)
        try:
            text = self._read(path, is_users, depth)
        except (InvalidInput, OSError) as error:
            self._diagnose("instructions", f"{name} was left out: {error}")
            return
        if text and text not in self.found.values():
            self.found[name] = text
        for imported in _imports(text, path.parent):
            self.add(imported, is_users=is_users, depth=depth + 1)

    def _read(self, path: Path, is_users: bool, depth: int) -> str:
        if depth > _IMPORT_DEPTH:
            raise InvalidInput(f"imports may be nested {_IMPORT_DEPTH} deep.")
        if is_users and depth and not real(path).is_relative_to(real(agent_dir())):
            _check_readable(path, self._files)
        elif not is_users:
            check_project_file(path, self._root, self._files)
        text = read_text(path).strip()
        if depth:
            size = len(text.encode())
            if self._imported_bytes + size > limits.RESOURCE_FILE_BYTES:
                raise InvalidInput(f"imports may have {limits.RESOURCE_FILE_BYTES // 1024} KiB in all.")
            self._imported_bytes += size
        return hide_keys(text)


def _imports(text: str, folder: Path) -> Iterator[Path]:
    """Yield the files that a text imports with `@path`. A word such as `@alice` or `@types/node` names none."""
    for kind, piece in pieces(text):
        if kind != "prose":
            continue
        for found in _IMPORT.finditer(piece):
            written = found[1].replace("\\ ", " ").partition("#")[0].rstrip(".,;:!?")
            path = folder / os.path.expanduser(written)
            if os.path.isfile(path) or written.lower().endswith(".md"):
                yield path


def _instruction_files(folder: Path) -> list[Path]:
    try:
        names = os.listdir(folder)
    except (OSError, ValueError):
        return []
    return [folder / name for name in sorted(names, key=_general_first) if name.lower() in _FILE_NAMES]


def _general_first(name: str) -> tuple[bool, str]:
    return ".local." in name.lower(), name
