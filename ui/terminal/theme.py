"""Colours by role. A style is words: a role, `on:` and a role for the background, and settings such as `bold`."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Literal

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
"""Each role's colour in the dark theme, and in the light one."""
BUILT_IN = {
    "dark": {role: dark for role, (dark, _) in _ROLES.items()},
    "light": {role: light for role, (_, light) in _ROLES.items()},
}
_BASIC_COLOURS = (
    "black,dark red,dark green,brown,dark blue,dark magenta,dark cyan,light gray,"
    "dark gray,light red,light green,yellow,light blue,light magenta,light cyan,white"
)
_PALETTE = {
    f"palette:{number}": colour
    for number, colour in enumerate([*_BASIC_COLOURS.split(","), *(f"h{number}" for number in range(16, 256))])
}
"""The terminal's own colours, which commands choose by number. They are used as roles are, and no theme has them."""
_MOST_STYLES_KEPT = 4096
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
    """Return how many colours to use, as the environment describes the terminal."""
    if os.environ.get("NO_COLOR"):
        return 1
    return 1 << 24 if os.environ.get("COLORTERM") in ("truecolor", "24bit") else 256


def urwid_depth() -> Literal[256, 16777216]:
    """Return the number of colours to tell urwid. Without colour, every role is the terminal's default anyway."""
    return 256 if colour_depth() == 256 else 16777216


class Theme:
    """Turns styles into urwid's attributes, given a colour for each role."""

    def __init__(self, colours: Mapping[str, str] = BUILT_IN["dark"]) -> None:
        self._colours = {**colours, **_PALETTE} if colour_depth() > 1 else {}
        self._specs: dict[str, urwid.AttrSpec] = {}

    def spec(self, style: str) -> urwid.AttrSpec:
        """Return the attribute for a style. Of several colours, the first wins, and unknown words are ignored."""
        if style not in self._specs:
            if len(self._specs) > _MOST_STYLES_KEPT:
                self._specs.clear()
            words = style.split()
            foreground = self._first_colour(words)
            background = self._first_colour(word.removeprefix("on:") for word in words if word.startswith("on:"))
            settings = [setting for setting in _SETTINGS if setting in words]
            self._specs[style] = urwid.AttrSpec(",".join([foreground, *settings]), background, urwid_depth())
        return self._specs[style]

    def _first_colour(self, roles: Iterable[str]) -> str:
        return next((self._colours[role] for role in roles if role in self._colours), "default")


def theme_files(folders: Iterable[Path]) -> dict[str, Path]:
    """Return each theme's file by its name. Of two with one name, that in the earlier folder wins."""
    return {path.stem: path for folder in reversed([*folders]) for path in sorted(folder.glob("themes/*.json"))}


def load_theme(name: str, folders: Callable[[], Iterable[Path]]) -> Theme:
    """Return a built-in theme, or else one from the folders. Raises `InvalidConfig` if it is missing or wrong."""
    if name.lower() in BUILT_IN:
        return Theme(BUILT_IN[name.lower()])
    files = theme_files(folders())
    if name not in files:
        raise InvalidConfig(f"There is no theme {name!r}.{did_you_mean(name, [*BUILT_IN, *files])}")
    data = read_config(files[name])
    base = str(data.get("base", "dark")).lower()
    colours = data.get("colors", {})
    if base not in BUILT_IN or not isinstance(colours, dict):
        raise InvalidConfig(f"{files[name]}: `base` is dark or light, and `colors` maps roles to colours.")
    for role, colour in colours.items():
        if role not in _ROLES:
            raise InvalidConfig(f"{files[name]}: there is no role {role!r}.{did_you_mean(role, _ROLES)}")
        if not re.fullmatch(r"#[0-9a-fA-F]{6}|default", str(colour)):
            raise InvalidConfig(f"{files[name]}: {role} must be a colour such as #87afff, not {colour!r}.")
    return Theme(BUILT_IN[base] | colours)
