"""Packages: folders and git repositories of workflows, skills, prompts, agents, extensions and themes."""

import fnmatch
import os
import re
import subprocess
import tempfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import attrs

from atomic.values.errors import InvalidConfig, InvalidInput
from atomic.values.records import from_json
from atomic.values.settings import Layer, agent_dir

_GIT_SOURCE = r"(?:git\+)?(?P<url>(?:\w+://[^/]*/|[\w.-]+@[\w.-]+:)[^@]+)(?:@(?P<ref>[^-].*))?"
"""A URL or a `user@host:path`, perhaps followed by `@` and a branch, tag or commit."""


@attrs.frozen
class PackageEntry:
    """An item of the `packages` setting."""

    source: str
    enabled: bool = True
    workflows: list[str] | None = None
    """The patterns that choose which of its workflow files are loaded. `is_selected` has the rules."""


@attrs.frozen
class Package:
    """A package that the settings name, whether or not it is on the disk yet."""

    entry: PackageEntry
    base: Path
    """The folder that a relative source starts from."""

    @property
    def git(self) -> re.Match[str] | None:
        """The `url` and the `ref` of a git source, or `None` for a local folder."""
        return re.fullmatch(_GIT_SOURCE, self.entry.source)

    @property
    def identity(self) -> str:
        """A text that is the same for every spelling and revision of one package."""
        if git := self.git:
            return git["url"].rstrip("/").removesuffix(".git")
        return str(self.folder)

    @property
    def name(self) -> str:
        """The last part of its address or path."""
        return re.split("[/:]", self.identity)[-1]

    @property
    def folder(self) -> Path:
        """Where its files are. Each revision of a git package has a folder of its own."""
        if git := self.git:
            name = re.sub(r"\W", "-", self.name)
            checksum = zlib.crc32(repr((self.identity, git["ref"])).encode())
            return agent_dir() / "packages" / f"{name}-{checksum:08x}"
        return (self.base / os.path.expanduser(self.entry.source)).resolve()

    def workflow_files(self) -> dict[str, bool]:
        """Return each workflow file's path inside the package, and whether the entry's patterns let it load."""
        folder = self.folder
        files = [
            file.relative_to(folder).as_posix() for place in self._workflow_paths() for file in python_files(place)
        ]
        return {file: is_selected(file, self.entry.workflows) for file in files}

    def _workflow_paths(self) -> list[Path]:
        """Return the files and folders that its `pyproject.toml` lists as workflows, or else its `workflows` folder."""
        manifest = self.folder / "pyproject.toml"
        if not manifest.is_file():
            return [self.folder / "workflows"]
        import tomllib  # It loads slowly, and every search for a workflow imports this module.

        try:
            declared = tomllib.loads(manifest.read_text("utf-8-sig")).get("tool", {}).get("atomic", {})
            patterns = from_json(declared.get("workflows"), list[str] | None, "workflows")
            if patterns is None:
                return [self.folder / "workflows"]
            return [place for pattern in patterns for place in self._matches(Path(pattern))]
        except (OSError, ValueError, AttributeError) as error:
            raise InvalidConfig(f"Cannot use [tool.atomic] in {manifest}: {error}") from None

    def _matches(self, pattern: Path) -> list[Path]:
        """Return the paths that a manifest's glob matches. Raises `ValueError` if there are none, or it leads out."""
        if pattern.is_absolute() or ".." in pattern.parts:
            raise ValueError(f"{pattern} is outside the package.")
        if not pattern.parts:
            return [self.folder]
        places = sorted(self.folder.glob(str(pattern)))
        if not places:
            raise ValueError(f"{pattern} matches nothing.")
        return places

    def fetch(self) -> None:
        """Clone a git package afresh. An older copy stays until the new one is whole. Raises `InvalidInput`."""
        git = self.git
        if not git:
            return
        self.folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder.parent) as scratch:
            clone = Path(scratch, "new")
            if git["ref"]:
                commands = [
                    ["clone", "--quiet", "--", git["url"], str(clone)],
                    ["-C", str(clone), "checkout", "--quiet", git["ref"], "--"],
                ]
            else:
                commands = [["clone", "--quiet", "--depth=1", "--", git["url"], str(clone)]]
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
    """Return the packages that one layer of the settings lists."""
    entries = layer.get("packages", list[str | PackageEntry]) or []
    return [Package(PackageEntry(each) if isinstance(each, str) else each, layer.base) for each in entries]


def python_files(place: Path) -> list[Path]:
    """Return a Python file, or those directly in a folder. Subfolders, and names that start with `_`, are helpers."""
    files = sorted(place.glob("[!_.]*.[pP][yY]")) if place.is_dir() else [place]
    return [file for file in files if file.suffix.lower() == ".py"]


def is_selected(path: str, patterns: Sequence[str] | None) -> bool:
    """Return whether a package's patterns let it load the workflow file at `path`.

    `None` selects every file, and an empty list selects none. A glob includes files and `!glob` excludes them.
    `+path` overrules both, and `-path` overrules everything.
    """
    if not patterns:
        return patterns is None

    def marked(mark: str) -> list[str]:
        return [each[1:].removeprefix("./") for each in patterns if each.startswith(mark)]

    def matches(globs: list[str]) -> bool:
        return any(fnmatch.fnmatchcase(form, glob) for glob in globs for form in (path, Path(path).name))

    if path in marked("-"):
        return False
    if path in marked("+"):
        return True
    included = [each.removeprefix("./") for each in patterns if not each.startswith(("!", "+", "-"))]
    return matches(included or ["*"]) and not matches(marked("!"))


def with_selected(path: str, patterns: Sequence[str] | None, selected: bool) -> list[str] | None:
    """Return patterns that select or leave out `path`, and treat every other file as these do."""
    others: list[str] | None
    if patterns == []:
        others = ["!*"]
    else:
        about_path = (f"+{path}", f"+./{path}", f"-{path}", f"-./{path}")
        others = [each for each in patterns or () if each not in about_path] or None
    if is_selected(path, others) == selected:
        return others
    mark = "+" if selected else "-"
    return [*(others or ()), mark + path]
