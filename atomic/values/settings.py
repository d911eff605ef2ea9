"""Settings: the user's, with a trusted project's on top. Each feature declares the type of its own key."""

import json
import os
import re
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from atomic.values import limits
from atomic.values.errors import InvalidConfig, InvalidInput
from atomic.values.records import Json, from_json
from atomic.values.type_hints import mismatch

T = TypeVar("T")


def atomic_home() -> Path:
    """Return the folder of the user's own Atomic data."""
    return Path.home() / ".atomic"


def agent_dir() -> Path:
    """Return the folder of the user's settings, keys and resources."""
    return Path(os.environ.get("ATOMIC_CODING_AGENT_DIR") or atomic_home() / "agent").expanduser().absolute()


def read_config(path: Path) -> dict[str, Json]:
    """Return the JSON object in a file that users write, or raise `InvalidConfig`. No file, or no text, gives `{}`."""
    try:
        with path.open("rb") as file:
            content = file.read(limits.SETTINGS_FILE_BYTES + 1)
        if len(content) > limits.SETTINGS_FILE_BYTES:
            raise InvalidConfig(f"{path} is larger than {limits.SETTINGS_FILE_BYTES >> 20} MiB.")
        data = json.loads(content, object_pairs_hook=_without_conflicts)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            return {}
        place = f"line {error.lineno}, column {error.colno}"
        raise InvalidConfig(f"Cannot read {path} as JSON, at {place}: {json_mistake(error)}.") from None
    except (OSError, ValueError, RecursionError) as error:
        raise InvalidConfig(f"Cannot read {path} as UTF-8 JSON: {error}") from None
    if not isinstance(data, dict):
        raise InvalidConfig(f"{path} must hold one JSON object.")
    return data


def _without_conflicts(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    """Refuse a key that has two values. Keeping the last would silently drop the first, which may be a restriction."""
    data: dict[str, Json] = {}
    for key, value in pairs:
        if key in data and data[key] != value and key != "//":  # That key is how people write comments in JSON.
            raise ValueError(f"the key {key!r} is there twice, with different values. Keep one.")
        data[key] = value
    return data


def json_mistake(error: json.JSONDecodeError) -> str:
    """Say what a person typed that JSON does not allow. The text is not quoted, since it may hold a key."""
    before = error.doc[: error.pos].rstrip()
    rest = error.doc[error.pos :]
    if rest.startswith(("//", "/*", "#")):
        return "JSON allows no comments. Remove this one"
    if (before.endswith(",") and rest.startswith(("}", "]"))) or "trailing comma" in error.msg:
        return "JSON allows no comma after the last item. Remove it"
    if rest.startswith(("'", "\u2018", "\u2019", "\u201c", "\u201d", "\u201e")):
        return 'JSON needs straight double quotes (") around text'
    if rest.startswith("```"):
        return "this line is Markdown's, and no part of the JSON. Remove it"
    if rest.startswith(("True", "False", "None")):
        return "JSON writes true, false and null in lower case"
    if "escape" in error.msg:
        return "a backslash in JSON text must be doubled"
    if rest[:1].isspace() and not rest[:1].isascii():
        return "this is a special space, as copied from a web page. Type an ordinary one"
    if not rest.strip():
        return "it ends before a bracket or brace is closed"
    return error.msg.removesuffix(" at").removesuffix(" starting")


def write_config(path: Path, data: Mapping[str, Json]) -> None:
    """Replace a JSON file in one step, with one that only its owner can read."""
    path = path.resolve()
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        # A lone surrogate, as in a path that is not UTF-8, becomes the JSON escape that reads back as it.
        file.write(json.dumps(data, indent=2, ensure_ascii=False).encode(errors="backslashreplace") + b"\n")
    draft.replace(path)


def find_project(cwd: Path) -> Path:
    """Return the nearest folder at or above `cwd` that has `.atomic` or `.git`, or else `cwd`."""
    for folder in (cwd, *cwd.parents):
        if folder == Path.home().resolve():  # Its .atomic is the user's own, and marks no project.
            break
        if _marks_project(folder / ".atomic") or _marks_repository(folder / ".git"):
            return folder
    return cwd


def _marks_project(folder: Path) -> bool:
    """Return whether an `.atomic` folder is a project's. An empty sticky one is only the sandbox's mount point."""
    if not folder.is_dir():
        return False
    is_mount_point = folder.stat().st_mode & stat.S_ISVTX and not os.listdir(folder)
    return not is_mount_point


def _marks_repository(marker: Path) -> bool:
    """Return whether a `.git` is a repository's. Codex's sandbox keeps an empty one in /tmp while a command runs."""
    return os.path.isfile(marker) or os.path.exists(marker / "HEAD")


def is_trusted(project: Path) -> bool:
    """Return whether the user has allowed a project's own settings and code to be used."""
    return read_config(agent_dir() / "trust.json").get(str(project)) is True


def is_trust_revoked(project: Path) -> bool:
    """Return whether the user has said that a project is not to be trusted, which is more than never having said."""
    return read_config(agent_dir() / "trust.json").get(str(project)) is False


def set_trusted(project: Path, trusted: bool) -> None:
    """Record whether the user trusts a project."""
    path = agent_dir() / "trust.json"
    write_config(path, read_config(path) | {str(project): trusted})


def _suits_the_os(value: Json) -> bool:
    """Return whether every text in a setting could be a path, an argument or a variable, as any may become one."""
    try:
        if isinstance(value, Mapping):
            return all(map(_suits_the_os, value.values()))
        if isinstance(value, list):
            return all(map(_suits_the_os, value))
        return not isinstance(value, str) or b"\0" not in os.fsencode(value)
    except (UnicodeEncodeError, RecursionError):
        return False


class Layer(msgspec.Struct, frozen=True):
    """One source of settings."""

    source: str
    """What errors call it, which is usually a file's path."""
    base: Path
    """The folder that its relative paths start from."""
    values: Mapping[str, Json]

    def get(self, key: str, kind: Any) -> Any:
        """Return the value at a dotted key as `kind`, or `None` if it is not set. Raise `InvalidConfig` on a misfit."""
        if not self.values:
            return None
        value: Json = self.values
        parts = key.split(".")
        for depth, part in enumerate(parts):
            if isinstance(value, Mapping):
                value = value.get(part)
            elif value is None or parts[0] == "sandbox":  # `sandbox` may be its mode alone, and no object.
                return None
            else:
                raise InvalidConfig(f"{self.source}: {'.'.join(parts[:depth])}: {mismatch(value, dict)}")
        if not _suits_the_os(value):
            raise InvalidConfig(f"{self.source}: {key} holds a NUL or half of a character, or is nested too deeply.")
        try:
            return None if value is None else from_json(value, kind, key)
        except InvalidInput as error:
            raise InvalidConfig(f"{self.source}: {error}") from None


class Settings(msgspec.Struct, frozen=True):
    """The settings that hold in one project. A project's own count only if it is trusted."""

    project: Path
    trusted: bool
    layers: tuple[Layer, ...]
    """Nearest first: the host program's, the project's, the user's."""

    @classmethod
    def load(cls, cwd: Path, overrides: Mapping[str, Json] | None = None) -> "Settings":
        """Read the settings of the project around `cwd`. `overrides` are the host program's, and come first."""
        project = find_project(cwd.resolve())
        trusted = is_trusted(project)
        files = [(project / ".atomic/settings.json", project)] if trusted else []
        files.append((agent_dir() / "settings.json", agent_dir()))
        layers = [Layer(str(path), base, read_config(path)) for path, base in files]
        return cls(project, trusted, (Layer("settings", cwd, overrides or {}), *layers))

    @property
    def project_name(self) -> str | None:
        """The name that the project's own settings, or the host program's, give it in the journal."""
        for layer in self.layers:
            name: str | None = layer.get("project", str)
            if name is None:
                continue
            if layer is self.layers[-1]:
                raise InvalidConfig(
                    f"{layer.source}: project names one project, so set it in its .atomic/settings.json."
                )
            if not re.fullmatch(r"\w[\w./-]{0,99}", name):
                raise InvalidConfig(f"{layer.source}: project must be a name such as shop or acme/shop, not {name!r}.")
            return name
        return None

    @property
    def folders(self) -> list[Path]:
        """Where to look for workflows, skills and other resources, nearest first."""
        return [self.project / ".atomic", agent_dir()] if self.trusted else [agent_dir()]

    def get(self, key: str, kind: Any, default: T) -> T:
        """Return the nearest layer's value at a dotted key, checked against `kind`, or else `default`."""
        for layer in self.layers:
            value = layer.get(key, kind)
            if value is not None:
                return value  # type: ignore[no-any-return]
        return default
