"""Where a checkout keeps its git data, found without running git."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import attrs

SIDECARS = ("-wal", "-shm", "-journal", "-owner-*")
"""The endings of the files that lie beside a journal, and are part of it."""


def text_of(path: Path) -> str:
    return path.read_text(errors="surrogateescape") if path.is_file() else ""


def _settings(config: Path, name: str) -> list[str]:
    return re.findall(rf'(?im)^\s*{name}\s*=\s*"?([^"\r\n\0]+)', text_of(config))


def git_folder(root: Path) -> Path:
    """Where `.git` leads, be it a folder, a link or a file."""
    pointer = re.match(r"gitdir: ([^\0\r\n]+)", text_of(root / ".git"))
    return Path(os.path.realpath(root / (pointer[1] if pointer else ".git")))


@attrs.frozen
class Repository:
    root: Path
    own: Path
    """The folder with this checkout's index and HEAD."""
    common: Path
    """The folder with the objects, config and hooks, which linked worktrees share."""

    @classmethod
    def around(cls, folder: Path) -> "Repository | None":
        """An agent can write a `.git` file, so one counts only if the folder that it names points back at it."""
        for root in (folder, *folder.parents):
            marker = root / ".git"
            if (marker / "HEAD").is_file() and not marker.is_symlink():
                return cls(root, marker, marker)
            if marker.is_file() and (own := git_folder(root)).is_dir():
                if own.parent.name == "worktrees" and (own / text_of(own / "gitdir").strip()).resolve() == marker:
                    return cls(root, own, own.parent.parent) if (own.parent.parent / "HEAD").is_file() else None
                submodule = _settings(own / "config", "worktree")
                return cls(root, own, own) if submodule and (own / submodule[-1]).resolve() == root else None
        return None

    def identify(self) -> str:
        """The name of an empty file in `own` that no other clone has, whatever its path and its host."""
        mark = next(self.own.glob("atomic-checkout-*"), self.own / f"atomic-checkout-{os.urandom(8).hex()}")
        mark.touch()
        return mark.name

    def controls(self) -> list[Path]:
        """The paths that decide which programs git runs."""
        folders = [self.common, *(head.parent for head in self.common.glob("modules/*/HEAD"))]
        paths = [folder / name for folder in folders for name in ("config", "hooks")]
        paths += [self.own / name for name in ("config.worktree", "commondir", "gitdir")]
        paths += [self.common / os.path.expanduser(name) for name in _settings(self.common / "config", "path")]
        paths += self.hook_folders()
        return paths if self.own == self.root / ".git" else [*paths, self.root / ".git"]

    def hook_folders(self) -> list[Path]:
        configs = (self.common / "config", Path.home() / ".gitconfig", Path.home() / ".config/git/config")
        named = [name for config in configs for name in _settings(config, "hooksPath")]
        return [self.common / "hooks", *(self.root / os.path.expanduser(name) for name in named)]

    def exclude(self, paths: Iterable[Path]) -> None:
        """Makes git ignore these paths and their sidecars, in this clone only."""
        listing = self.common / "info/exclude"
        inside = [path.relative_to(self.root) for path in paths if self.root in path.parents]
        names = [re.sub(r"([\\*?\[ ])", r"\\\1", str(path)) for path in inside]
        known = text_of(listing).splitlines() if names else []
        lines = [f"/{name}{end}" for name in names for end in ("", *SIDECARS) if f"/{name}{end}" not in known]
        if lines and listing.resolve() == listing:
            listing.parent.mkdir(exist_ok=True)
            with listing.open("a", errors="surrogateescape") as file:
                file.write("\n".join(["", *lines, ""]))
