"""Where a checkout keeps its git data, found without running git."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import attrs

SIDECARS = ("-wal", "-shm", "-journal", "-owner-*")
"""The endings of the files that lie beside a journal, and are part of it."""
REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
"""These are set when a git hook runs Atomic, and would point git at the wrong repository."""


def text_of(path: Path) -> str:
    """Return a file's text, or "" if there is no such file."""
    return path.read_text(errors="surrogateescape") if path.is_file() else ""


def object_format_of(object_id: str) -> str:
    """Return git's name for the hash that gives ids like this one."""
    return "sha256" if len(object_id) == 64 else "sha1"


def literal_pattern(path: str) -> str:
    """Return the pattern, as in `.gitignore`, that matches exactly this path."""
    return re.sub(r"([\\*?\[ ])", r"\\\1", path)


def config_variables(settings: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that give git these settings, to add to those `given`. Unlike `-c`, they take any key."""
    first = int(given.get("GIT_CONFIG_COUNT") or 0)
    variables = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for number, (key, value) in enumerate(settings.items(), first):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables


def _config_values(config: Path, name: str) -> list[str]:
    """Return each value that a git config gives to this name, in any section."""
    return re.findall(rf'(?im)^\s*{name}\s*=\s*"?([^"\r\n\0]+)', text_of(config))


def git_folder(root: Path) -> Path:
    """Return the real path that the checkout's `.git` leads to, whether that is a folder, a link or a file."""
    pointer = re.match(r"gitdir: ([^\0\r\n]+)", text_of(root / ".git"))
    return Path(os.path.realpath(root / (pointer[1] if pointer else ".git")))


@attrs.frozen
class Repository:
    """A repository is one checkout, at `root`, and the folders that hold its git data."""

    root: Path
    own: Path
    """The folder with this checkout's index and HEAD."""
    common: Path
    """The folder with the objects, config and hooks, which linked worktrees share."""

    @classmethod
    def around(cls, folder: Path) -> "Repository | None":
        """Return the repository that holds this folder, or None.

        An agent can write a `.git` file, so one counts only if the folder that it names points back at it.
        """
        for root in (folder, *folder.parents):
            marker = root / ".git"
            if (marker / "HEAD").is_file() and not marker.is_symlink():
                return cls(root, own=marker, common=marker)
            if marker.is_file() and git_folder(root).is_dir():
                return cls._from_git_file(root)
        return None

    @classmethod
    def _from_git_file(cls, root: Path) -> "Repository | None":
        """Return the linked worktree or submodule at `root`, if the folder that its `.git` names points back at it."""
        own = git_folder(root)
        if own.parent.name == "worktrees" and (own / text_of(own / "gitdir").strip()).resolve() == root / ".git":
            common = own.parent.parent
            return cls(root, own, common) if (common / "HEAD").is_file() else None
        checkouts = _config_values(own / "config", "worktree")
        if checkouts and (own / checkouts[-1]).resolve() == root:
            return cls(root, own, common=own)
        return None

    @property
    def main_checkout(self) -> Path | None:
        """The checkout to which the shared git folder belongs, or `None` if the repository is bare."""
        if self.common.name == ".git":
            return self.common.parent
        named = _config_values(self.common / "config", "worktree")  # As a submodule does.
        return (self.common / named[-1]).resolve() if named else None

    def controls(self) -> list[Path]:
        """Return the paths that decide which programs git runs."""
        folders = [self.common, *(head.parent for head in self.common.glob("modules/*/HEAD"))]
        paths = [folder / name for folder in folders for name in ("config", "hooks")]
        paths += [self.own / name for name in ("config.worktree", "commondir", "gitdir")]
        paths += [self.common / os.path.expanduser(name) for name in _config_values(self.common / "config", "path")]
        paths += self.hook_folders()
        if self.own != self.root / ".git":
            paths.append(self.root / ".git")
        return paths

    def hook_folders(self) -> list[Path]:
        """Return the default folder for hooks, and those that the repository's or the user's config names."""
        configs = (self.common / "config", Path.home() / ".gitconfig", Path.home() / ".config/git/config")
        named = [name for config in configs for name in _config_values(config, "hooksPath")]
        return [self.common / "hooks", *(self.root / os.path.expanduser(name) for name in named)]

    def exclude(self, paths: Iterable[Path]) -> None:
        """Make git ignore these paths and their sidecars, in this clone only."""
        listing = self.common / "info/exclude"
        inside = [path.relative_to(self.root) for path in paths if self.root in path.parents]
        names = [literal_pattern(str(path)) for path in inside]
        if not names:
            return
        known = text_of(listing).splitlines()
        patterns = [f"/{name}{end}" for name in names for end in ("", *SIDECARS)]
        lines = [pattern for pattern in patterns if pattern not in known]
        if lines and listing.resolve() == listing:
            listing.parent.mkdir(exist_ok=True)
            with listing.open("a", errors="surrogateescape") as file:
                file.write("\n".join(["", *lines, ""]))
