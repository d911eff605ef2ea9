"""Actions and their keys, which `keybindings.json` may replace."""

import re
from collections.abc import Mapping
from pathlib import Path

from atomic.values.errors import InvalidConfig
from atomic.values.records import Json
from atomic.values.settings import read_config
from atomic.values.spelling import did_you_mean

DEFAULTS = {
    "app.interrupt": "escape",
    "app.clear": "ctrl+c",
    "app.exit": "ctrl+d",
    "app.suspend": "ctrl+z",
    "app.tools.expand": "ctrl+o",
    "app.thinking.toggle": "ctrl+t",
    "app.model.select": "ctrl+l",
    "app.editor.external": "ctrl+g",
    "app.message.followUp": "ctrl+f",
    "app.message.dequeue": "alt+up",
    "app.transcript.pageUp": "pageup",
    "app.transcript.pageDown": "pagedown",
    "app.workflows.open": "f2",
    "app.workflows.scrollUp": "alt+k alt+pageup",
    "app.workflows.scrollDown": "alt+j alt+pagedown",
    "tui.input.submit": "enter",
    "tui.input.newLine": "alt+enter shift+enter ctrl+j",
    "tui.input.tab": "tab",
    "tui.editor.cursorUp": "up ctrl+p",
    "tui.editor.cursorDown": "down ctrl+n",
    "tui.editor.cursorLeft": "left ctrl+b",
    "tui.editor.cursorRight": "right",
    "tui.editor.cursorWordLeft": "alt+b alt+left ctrl+left",
    "tui.editor.cursorWordRight": "alt+f alt+right ctrl+right",
    "tui.editor.cursorLineStart": "home ctrl+a",
    "tui.editor.cursorLineEnd": "end ctrl+e",
    "tui.editor.deleteCharBackward": "backspace",
    "tui.editor.deleteCharForward": "delete ctrl+d",
    "tui.editor.deleteWordBackward": "ctrl+w alt+backspace",
    "tui.editor.deleteWordForward": "alt+d",
    "tui.editor.deleteToLineStart": "ctrl+u",
    "tui.editor.deleteToLineEnd": "ctrl+k",
    "tui.editor.yank": "ctrl+y",
    "tui.editor.undo": "ctrl+_ ctrl+-",
}
_ALIASES = {"meta": "alt", "option": "alt", "control": "ctrl", "esc": "escape", "return": "enter", "space": " "}
_MODIFIERS = ("ctrl", "alt", "shift")
_NAMED_KEYS = r"escape|enter|tab|backspace|delete|insert|home|end|pageup|pagedown|up|down|left|right|f\d\d?"


def canonical(key: str) -> str:
    """Return one spelling for urwid's `meta page up` and a user's `Alt+PageUp`. A typed character stays as it is."""
    if len(key) == 1:
        return key
    words = re.findall(r"[^+ ]+|\+$", key.lower().replace("page ", "page")) or [" "]
    *modifiers, last = (_ALIASES.get(word, word) for word in words)
    modifiers.sort(key=lambda word: _MODIFIERS.index(word) if word in _MODIFIERS else len(_MODIFIERS))
    return "+".join([*modifiers, last])


class KeyBindings:
    """The keys of each action: the defaults, with those that the user has `chosen` in their place.

    Raises `InvalidConfig`, which names `source`, for an unknown action or key.
    """

    def __init__(self, chosen: Mapping[str, Json] | None = None, source: object = "keybindings") -> None:
        own = {action: _checked_keys(action, given, source) for action, given in (chosen or {}).items()}
        editor_actions = [action for action in DEFAULTS if action.startswith("tui.editor.")]
        # A key that the user gave to the editor loses its default meaning.
        taken = {key for action in editor_actions for key in own.get(action, ())}
        self._keys = {action: [key for key in keys.split() if key not in taken] for action, keys in DEFAULTS.items()}
        self._keys.update(own)
        self._editing = {key: action.rpartition(".")[2] for action in editor_actions for key in self._keys[action]}

    def read(self, path: Path) -> None:
        """Take the user's keys from a file. If the file is wrong, the keys stay as they were."""
        fresh = KeyBindings(read_config(path), path)
        self._keys = fresh._keys
        self._editing = fresh._editing

    def matches(self, key: str, action: str) -> bool:
        """Tell whether a key is bound to an action."""
        return key in self._keys[action]

    def editing(self, key: str) -> str | None:
        """Return the editor's action for a key, such as `cursorUp`, if it has one."""
        return self._editing.get(key)

    def label(self, action: str) -> str:
        """Return the key to show for an action, or an empty text if it has none."""
        return next(iter(self._keys[action]), "")


def _checked_keys(action: str, given: Json, source: object) -> list[str]:
    """Return the key or keys that the user gave for an action, in their canonical spelling."""
    if action not in DEFAULTS:
        raise InvalidConfig(f"{source}: there is no action {action!r}.{did_you_mean(action, DEFAULTS)}")
    listed = given if isinstance(given, list) else [given]
    keys = [canonical(str(key)) for key in listed]
    for key in keys:
        if not re.fullmatch(rf"((ctrl|alt|shift)\+)*(.|{_NAMED_KEYS})", key):
            raise InvalidConfig(f"{source}: {key!r} is no key for {action}. Write one such as ctrl+o.")
    return keys
