"""Colours by role. A style is words: a role, `on:` and a role for the background, and settings such as `bold`."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import urwid

from atomic.values.errors import InvalidConfig
from atomic.values.settings import read_config
from atomic.values.spelling import did_you_mean

_ROLES = {
    "text": ("default", "default"),
    "muted": ("#949cb0", "#5f6675"),
    "faint": ("#585f73", "#a8adb8"),
    "accent": ("#87afff", "#005fd7"),
    "success": ("#87d787", "#00803c"),
    "warning": ("#ffd787", "#af5f00"),
    "error": ("#ff8787", "#d70000"),
    "question": ("#d7afff", "#8700af"),
    "code": ("#87d7d7", "#007580"),
    "keyword": ("#d7afff", "#8700af"),
    "string": ("#afd787", "#3f7500"),
    "number": ("#ffaf87", "#af5f00"),
    "surface": ("#303030", "#eeeeee"),
    "added": ("#1c3524", "#d7ffd7"),
    "removed": ("#402226", "#ffd7d7"),
}
BUILT_IN = {name: {role: pair[side] for role, pair in _ROLES.items()} for side, name in enumerate(("dark", "light"))}
_SETTINGS = ("bold", "italics", "underline", "strikethrough", "standout")

STATUS_STYLES = {
    "pending": "muted",
    "running": "accent",
    "waiting": "question",
    "paused": "warning",
    "blocked": "error",
    "crashed": "error",
    "completed": "success",
    "failed": "error",
    "skipped": "muted",
    "cancelled": "muted",
}


def colour_depth() -> int:
    if os.environ.get("NO_COLOR"):
        return 1
    return 1 << 24 if os.environ.get("COLORTERM") in ("truecolor", "24bit") else 256


class Theme:
    def __init__(self, colours: Mapping[str, str] = BUILT_IN["dark"]) -> None:
        self._colours, self._depth = colours, colour_depth()
        self._specs: dict[str, urwid.AttrSpec] = {}

    def spec(self, style: str) -> urwid.AttrSpec:
        if style not in self._specs:
            words = style.split()
            colours = self._colours if self._depth > 1 else {}
            front = next((colours[word] for word in words if word in colours), "default")
            back = next((colours[word[3:]] for word in words if word[:3] == "on:" and colours), "default")
            settings = [setting for setting in _SETTINGS if setting in words]
            depth = 256 if self._depth == 256 else 1 << 24
            self._specs[style] = urwid.AttrSpec(",".join([front, *settings]), back, depth)  # type: ignore[arg-type]
        return self._specs[style]


def theme_files(folders: Iterable[Path]) -> dict[str, Path]:
    """The nearest folder's file wins."""
    return {path.stem: path for folder in reversed([*folders]) for path in sorted(folder.glob("themes/*.json"))}


def load_theme(name: str, folders: Callable[[], Iterable[Path]]) -> Theme:
    if name.lower() in BUILT_IN:
        return Theme(BUILT_IN[name.lower()])
    files = theme_files(folders())
    if name not in files:
        raise InvalidConfig(f"There is no theme {name!r}.{did_you_mean(name, [*BUILT_IN, *files])}")
    data = read_config(files[name])
    base, colours = str(data.get("base", "dark")).lower(), data.get("colors", {})
    if base not in BUILT_IN or not isinstance(colours, dict):
        raise InvalidConfig(f"{files[name]}: `base` is dark or light, and `colors` maps roles to colours.")
    for role, colour in colours.items():
        if role not in _ROLES:
            raise InvalidConfig(f"{files[name]}: there is no role {role!r}.{did_you_mean(role, _ROLES)}")
        if not re.fullmatch(r"#[0-9a-fA-F]{6}|default", str(colour)):
            raise InvalidConfig(f"{files[name]}: {role} must be a colour such as #87afff, not {colour!r}.")
    return Theme(BUILT_IN[base] | colours)
