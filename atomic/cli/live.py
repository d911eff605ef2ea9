"""Lines at the foot of a terminal that are drawn again and again, below all that is printed meanwhile."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    from rich.live import Live

Line = Sequence[tuple[str, str]]
"""Pieces of text, each with the name of its colour, or an empty name for none. The text is never read as markup."""

_ERASE_LINE = "\x1b[2K"
_CURSOR_UP = "\x1b[A"


def print_from_signal_handler(text: str) -> None:
    """Write a line to standard error at once, above any live lines. It takes no lock, and uses no stream's buffer."""
    stream = sys.stderr
    written = stream.live.as_line_above(text) if isinstance(stream, _StreamAbove) else f"\n{text}\n"
    with contextlib.suppress(OSError):
        os.write(2, written.encode())


class LiveLines:
    """Standard error, with live lines at its foot if it is a terminal. Nothing here fails if the terminal has gone."""

    def __init__(self) -> None:
        self._stream = sys.stderr
        self.is_terminal = self._stream.isatty() and os.environ.get("TERM") != "dumb"
        self._lock = threading.RLock()  # A workflow's threads may print.
        self._display: Live | None = None
        self._height = 0
        """How many live lines are on the screen. The cursor is on the last."""
        self._is_suspended = False
        self._has_unfinished_line = False

    def show(self, lines: Sequence[Line]) -> None:
        """Draw these lines in place of the last ones, each cut to the terminal's width."""
        with self._lock, contextlib.suppress(OSError):
            if not lines:
                self.hide()
            elif not (self._is_suspended or self._has_unfinished_line):
                self._draw(lines)

    def _draw(self, lines: Sequence[Line]) -> None:
        from rich.console import Console, Group
        from rich.live import Live
        from rich.text import Text

        if self._display is None:
            console = Console(file=self._stream, force_terminal=True)
            # Rich would send what is printed to its own console, even when standard output is a file.
            self._display = Live(
                console=console, transient=True, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
            )
            self._display.start()
            console.show_cursor(True)  # A process that is killed could not show it again.
        texts = [Text.assemble(*line, no_wrap=True, overflow="ellipsis") for line in lines]
        self._display.update(Group(*texts), refresh=True)
        self._height = len(lines)

    def hide(self) -> None:
        """Erase the live lines, until the next call of `show`."""
        with self._lock, contextlib.suppress(OSError):
            display = self._display
            self._display = None
            self._height = 0
            if display:
                display.stop()

    def as_line_above(self, text: str) -> str:
        """Return what writes a line in place of the live lines, and leaves as many empty ones below it.

        The cursor ends on the last of those, where the next drawing or erasing expects it.
        """
        if not self._height:
            return f"\n{text}\n"
        erase = "\r" + _ERASE_LINE + (_CURSOR_UP + _ERASE_LINE) * (self._height - 1)
        return erase + text + "\n" * self._height

    def print(self, text: str) -> None:
        """Write whole lines that stay. The caller has made them printable."""
        with self._lock, contextlib.suppress(OSError):
            if self._display:
                self.hide()
            self._stream.write(text)
            self._stream.flush()

    def write_above(self, stream: TextIO, text: str) -> int:
        """Write to a stream that may share the terminal. Nothing is drawn while a line there is unfinished."""
        with self._lock:
            self.hide()
            if text and stream.isatty():
                self._has_unfinished_line = not text.endswith("\n")
            return stream.write(text)

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """Leave the terminal to a question while the block lasts."""
        self.hide()
        self._is_suspended = True
        try:
            yield
        finally:
            self._is_suspended = False

    @contextlib.contextmanager
    def sharing_terminal(self) -> Iterator[None]:
        """Put what this process prints above the live lines while the block lasts, and erase those at its end."""
        stdout = _StreamAbove(self, sys.stdout)
        stderr = _StreamAbove(self, sys.stderr)
        with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
            try:
                yield
            finally:
                self.hide()


class _StreamAbove:
    """Stands in for standard output or standard error."""

    def __init__(self, live: LiveLines, stream: TextIO) -> None:
        self.live = live
        self._stream = stream

    def write(self, text: str) -> int:
        return self.live.write_above(self._stream, text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
