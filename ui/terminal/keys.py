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
_NAMED = r"escape|enter|tab|backspace|delete|insert|home|end|pageup|pagedown|up|down|left|right|f\d\d?"


def canonical(key: str) -> str:
    """One spelling for urwid's `meta page up` and a user's `Alt+PageUp`. A typed character stays as it is."""
    if len(key) == 1:
        return key
    words = re.findall(r"[^+ ]+|\+$", key.lower().replace("page ", "page")) or [" "]
    *held, last = (_ALIASES.get(word, word) for word in words)
    return "+".join([*sorted(held, key=lambda word: (*_MODIFIERS, word).index(word)), last])


class Keys:
    def __init__(self, chosen: Mapping[str, Json] | None = None, source: object = "keybindings") -> None:
        chosen = chosen or {}
        self._keys = {action: keys.split() for action, keys in DEFAULTS.items()}
        for action, given in chosen.items():
            if action not in DEFAULTS:
                raise InvalidConfig(f"{source}: there is no action {action!r}.{did_you_mean(action, DEFAULTS)}")
            keys = [canonical(str(key)) for key in (given if isinstance(given, list) else [given])]
            for key in keys:
                if not re.fullmatch(rf"((ctrl|alt|shift)\+)*(.|{_NAMED})", key):
                    raise InvalidConfig(f"{source}: {key!r} is no key for {action}. Write one such as ctrl+o.")
            self._keys[action] = keys
        editing = [action for action in self._keys if action.startswith("tui.editor.")]
        editing.sort(key=lambda action: action in chosen)
        self._editing = {key: action.rpartition(".")[2] for action in editing for key in self._keys[action]}
        for action in editing:  # What the user gave to the editor is no longer the app's.
            for other in DEFAULTS.keys() - chosen.keys() if action in chosen else ():
                self._keys[other] = [key for key in self._keys[other] if key not in self._keys[action]]

    def read(self, path: Path) -> None:
        """If the file is wrong, the keys stay as they were."""
        fresh = Keys(read_config(path), path)
        self._keys, self._editing = fresh._keys, fresh._editing

    def matches(self, key: str, action: str) -> bool:
        return key in self._keys[action]

    def editing(self, key: str) -> str | None:
        return self._editing.get(key)

    def label(self, action: str) -> str:
        return next(iter(self._keys[action]), "")
