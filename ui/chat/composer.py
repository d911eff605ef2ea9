"""A chat's editor, in which a long paste or an image stands as a short marker."""

import contextlib
import os
import re
import shlex
import urllib.parse
from collections.abc import Callable
from pathlib import Path

from atomic.ui.terminal.keys import KeyBindings
from atomic.ui.widgets.editor import Editor
from atomic.values.messages import Image

_MOST_UNFOLDED_LINES = 10
_MOST_UNFOLDED_CHARACTERS = 1000
_MARKER = re.compile(r"\[(?:Paste|Image) #\d+: [^\]\n]*\]")
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


class Composer(Editor):
    """An editor whose text may hold markers. The cursor steps over a marker, and a deletion takes all of it."""

    def __init__(self, keys: KeyBindings, cwd: Callable[[], Path]) -> None:
        super().__init__(keys)
        self._cwd = cwd
        self._texts: dict[str, str] = {}
        """What each marker stands for. For an image, that is its path."""
        self._images: dict[str, Image] = {}

    def paste(self, text: str) -> None:
        """Insert a marker for each image that the text names, or for the text if it is long, or else the text.

        If an image cannot be attached, this inserts the text and then raises `InvalidInput`.
        """
        from atomic.agent.tools.images import checked_image  # The agent's modules load after the first frame.

        is_command = re.match(r"!|/[\w:-]+\s", self.text) is not None
        paths = [] if is_command else _image_paths(text, self._cwd())
        line_count = len(text.splitlines())
        if paths:
            markers = text
            try:
                # They are read now, since a screenshot's file may be gone by the time that the message is sent.
                markers = "".join(f"{self._mark_image(path, checked_image(path))} " for path in paths)
            finally:
                self.insert(markers)
        elif line_count > _MOST_UNFOLDED_LINES:
            self.insert(self._mark("Paste", f"{line_count:,} lines", text))
        elif len(text) > _MOST_UNFOLDED_CHARACTERS:
            self.insert(self._mark("Paste", f"{len(text):,} characters", text))
        else:
            self.insert(text)

    def _mark(self, kind: str, description: str, text: str) -> str:
        marker = f"[{kind} #{len(self._texts) + 1}: {description}]"
        self._texts[marker] = text
        return marker

    def _mark_image(self, path: Path, image: Image) -> str:
        marker = self._mark("Image", re.sub(r"[\]\n]", " ", path.name), str(path))
        self._images[marker] = image
        return marker

    def unfolded(self, draft: str) -> str:
        """Return a draft with each marker replaced by what it stands for."""
        return _MARKER.sub(lambda marker: self._texts.get(marker[0], marker[0]), draft)

    def refolded(self, message: str) -> str:
        """Return a message that was sent from here with its markers back in it."""
        for marker, text in reversed(self._texts.items()):
            message = message.replace(text.strip() or text, marker)
        return message

    def images_in(self, draft: str) -> list[Image]:
        """Return the images whose markers are in a draft."""
        return [self._images[marker] for marker in dict.fromkeys(_MARKER.findall(draft)) if marker in self._images]

    def text_to_edit(self) -> str:
        """Return the text with its pastes in full. An image keeps its marker, and so stays attached."""
        return _MARKER.sub(lambda found: found[0] if found[0] in self._images else self.unfolded(found[0]), self.text)

    def key(self, key: str) -> bool:
        handled = super().key(key)
        self.cursor = self._outside_markers(self.cursor, backwards=False)
        return handled

    def _end_of_motion(self, motion: str) -> int:
        end = super()._end_of_motion(motion)
        return self._outside_markers(end, backwards=end < self.cursor)

    def _outside_markers(self, position: int, *, backwards: bool) -> int:
        """Return the position, or if it is inside a marker, that marker's start or end."""
        if self._texts:
            for marker in _MARKER.finditer(self.text, *self._line_at(position)):
                if marker.start() < position < marker.end() and marker[0] in self._texts:
                    return marker.start() if backwards else marker.end()
        return position


def _image_paths(pasted: str, cwd: Path) -> list[Path]:
    """Return the image files that a paste names, if it names nothing else.

    A terminal gives a dropped file as its bare path, as a shell would quote that, or as a `file://` URL.
    """
    text = pasted.strip()
    if len(text) > _MOST_UNFOLDED_CHARACTERS or not text.rstrip("'\"").lower().endswith(_IMAGE_SUFFIXES):
        return []
    readings = [text.splitlines()]
    with contextlib.suppress(ValueError):  # With a lone quote, it can only be a bare path.
        readings.append(shlex.split(text))
    for words in readings:
        paths = [cwd / _as_path(word) for word in words]
        if all(path.suffix.lower() in _IMAGE_SUFFIXES and os.path.isfile(path) for path in paths):
            return paths
    return []


def _as_path(word: str) -> str:
    if word.startswith("file://"):
        return urllib.parse.unquote(word.removeprefix("file://").removeprefix("localhost"))
    return word if "\0" in word else os.path.expanduser(word)
