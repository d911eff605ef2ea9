"""Packages: folders and git repositories of workflows, skills, prompts, agents, extensions and themes."""

import fnmatch
import os
import re
import zlib
from collections.abc import Sequence
from pathlib import Path

import attrs

from atomic.values.errors import InvalidConfig, InvalidInput
from atomic.values.records import from_json
from atomic.values.settings import Layer, agent_dir

_GIT_SOURCE = r"(?:git\+)?(?P<url>(?:\w+://[^/]*/|[\w.-]+@[\w.-]+:)[^@]+)(?:@(?P<ref>[^-].*))?"


@attrs.frozen
class Entry:
    """An item of the `packages` setting."""

    source: str
    enabled: bool = True
    workflows: list[str] | None = None
    """A filter: see `is_selected`."""


@attrs.frozen
class Package:
    entry: Entry
    base: Path
    """The folder that a relative source starts from."""

    @property
    def git(self) -> re.Match[str] | None:
        return re.fullmatch(_GIT_SOURCE, self.entry.source)

    @property
    def identity(self) -> str:
        """The same for every spelling and revision of one package."""
        return git["url"].rstrip("/").removesuffix(".git") if (git := self.git) else str(self.folder)

    @property
    def name(self) -> str:
        return re.split("[/:]", self.identity)[-1]

    @property
    def folder(self) -> Path:
        if git := self.git:
            name = re.sub(r"\W", "-", self.name)
            return agent_dir() / "packages" / f"{name}-{zlib.crc32(repr((self.identity, git['ref'])).encode()):08x}"
        return (self.base / os.path.expanduser(self.entry.source)).resolve()

    def workflow_files(self) -> dict[str, bool]:
        """Each workflow file's path inside the package, and whether the filter lets it load."""
        folder = self.folder
        files = [file.relative_to(folder).as_posix() for place in self._places() for file in python_files(place)]
        return {file: is_selected(file, self.entry.workflows) for file in files}

    def _places(self) -> list[Path]:
        manifest = self.folder / "pyproject.toml"
        if not manifest.is_file():
            return [self.folder / "workflows"]
        import tomllib

        try:
            declared = tomllib.loads(manifest.read_text("utf-8-sig")).get("tool", {}).get("atomic", {})
            patterns = from_json(declared.get("workflows"), list[str] | None, "workflows")
            if patterns is None:
                return [self.folder / "workflows"]
            return [place for pattern in patterns for place in self._matches(Path(pattern))]
        except (OSError, ValueError, AttributeError) as error:
            raise InvalidConfig(f"Cannot use [tool.atomic] in {manifest}: {error}") from None

    def _matches(self, pattern: Path) -> list[Path]:
        if pattern.is_absolute() or ".." in pattern.parts:
            raise ValueError(f"{pattern} is outside the package.")
        if not (places := sorted(self.folder.glob(str(pattern))) if pattern.parts else [self.folder]):
            raise ValueError(f"{pattern} matches nothing.")
        return places

    def fetch(self) -> None:
        """Clones a git package afresh. An older copy stays until the new one is whole."""
        import subprocess
        import tempfile

        if not (git := self.git):
            return
        self.folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder.parent) as scratch:
            clone = Path(scratch, "new")
            commands = [["clone", "--quiet", *([] if git["ref"] else ["--depth=1"]), "--", git["url"], str(clone)]]
            if git["ref"]:
                commands.append(["-C", str(clone), "checkout", "--quiet", git["ref"], "--"])
            for command in commands:
                try:  # In the terminal's own process group, where git can ask for a passphrase.
                    subprocess.run(["git", *command], check=True, capture_output=True, text=True, errors="replace")
                except (OSError, subprocess.CalledProcessError) as error:
                    cause = getattr(error, "stderr", str(error)).strip()
                    raise InvalidInput(f"git cannot fetch {self.entry.source}: {cause}") from None
            if self.folder.exists():
                self.folder.rename(Path(scratch, "old"))
            clone.rename(self.folder)


def packages_of(layer: Layer) -> list[Package]:
    entries = layer.get("packages", list[str | Entry]) or []
    return [Package(Entry(each) if isinstance(each, str) else each, layer.base) for each in entries]


def python_files(place: Path) -> list[Path]:
    """A file, or the top level of a folder: subfolders and names that start with `_` are for helpers."""
    files = sorted(place.glob("[!_.]*.[pP][yY]")) if place.is_dir() else [place]
    return [file for file in files if file.suffix.lower() == ".py"]


def is_selected(path: str, patterns: Sequence[str] | None) -> bool:
    """A glob includes and `!glob` excludes. `+path` overrules both, and `-path` overrules all."""
    if not patterns:
        return patterns is None

    def marked(mark: str) -> list[str]:
        return [each[1:].removeprefix("./") for each in patterns if each.startswith(mark)]

    def matches(globs: list[str]) -> bool:
        return any(fnmatch.fnmatchcase(form, glob) for glob in globs for form in (path, Path(path).name))

    if path in marked("-") + marked("+"):
        return path not in marked("-")
    included = [each.removeprefix("./") for each in patterns if not each.startswith(("!", "+", "-"))]
    return matches(included or ["*"]) and not matches(marked("!"))


def with_selected(path: str, patterns: Sequence[str] | None, selected: bool) -> list[str] | None:
    """A filter that gives `path` this state, and every other file the state that it has."""
    about_it = [mark + prefix + path for mark in "+-" for prefix in ("", "./")]
    rest = ["!*"] if patterns == [] else [each for each in patterns or () if each not in about_it] or None
    return rest if is_selected(path, rest) == selected else [*(rest or ()), ("+" if selected else "-") + path]
