"""The terminal: it is taken over, drawn on a frame clock, and always given back."""

import collections
import contextlib
import os
import shlex
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar, Protocol, TextIO

import trio
import urwid

from atomic.ui.terminal.keys import canonical
from atomic.ui.terminal.lines import CURSOR, Line, fit, length
from atomic.ui.terminal.selection import MouseSelection
from atomic.ui.terminal.theme import Theme, urwid_depth
from atomic.values.errors import InvalidInput

_FRAME_SECONDS = 1 / 30
_TURNS_TO_OPEN_DIALOG = 4
"""The turns of the scheduler in which work that a key started opens or closes its dialog."""
_WHEEL_DIRECTIONS = {4: (0, -1), 5: (0, 1), 6: (-1, 0), 7: (1, 0)}
_PASTED_KEYS = {"enter": "\n", "ctrl j": "\n", "tab": "\t"}


class Drawable(Protocol):
    """What a `Terminal` draws, and gives its input to."""

    theme: Theme

    def draw(self, width: int, height: int) -> list[Line]:
        """Return the lines of a frame."""

    def key(self, key: str) -> bool:
        """Handle a key. Return whether it may have started work, which could open a dialog for the next keys."""

    def paste(self, text: str) -> None:
        """Handle pasted text."""

    def click(self, x: int, y: int) -> None:
        """Handle a click that has selected no text."""

    def wheel(self, across: int, down: int, y: int) -> None:
        """Handle a notch of the mouse wheel, at row `y`."""

    def printed(self, text: str) -> None:
        """Show what other code in this process has printed."""

    def copy(self, text: str) -> None:
        """Put text on the clipboard."""

    def follow_scheme(self, scheme: str) -> None:
        """Take note that the terminal is `dark` or `light`."""


def _canvas_of(lines: list[Line], theme: Theme, width: int) -> urwid.TextCanvas:
    texts: list[bytes] = []
    attributes: list[Any] = []
    cursor = None
    for y, line in enumerate(lines):
        if CURSOR in line:
            x = length(line[: line.index(CURSOR)])
            cursor = (min(x, width - 1), y)
        spans = [(theme.spec(style), text.encode()) for style, text in fit(line, width) if text]
        texts.append(b"".join(data for _, data in spans))
        attributes.append([(spec, len(data)) for spec, data in spans])
    return urwid.TextCanvas(texts, attributes, cursor=cursor, maxcol=width, check_width=False)


class _Root(urwid.Widget):
    """The app's only urwid widget, which draws the whole screen."""

    _sizing = frozenset([urwid.Sizing.BOX])
    no_cache: ClassVar = ["render"]

    def __init__(self, paint: Callable[[int, int], urwid.Canvas]) -> None:
        super().__init__()
        self._paint = paint

    def render(self, size: Any, focus: bool = False) -> urwid.Canvas:
        return self._paint(*size)


class _Loop(urwid.MainLoop):
    def entering_idle(self) -> None:
        """Do nothing. urwid would draw whenever Trio is idle, which is too often at rest and never under load."""


class Terminal:
    """Draws a scene on the real terminal, and passes it the keys, pastes and mouse events."""

    def __init__(self, scene: Drawable) -> None:
        self._scene = scene
        self._selection = MouseSelection()
        self._pasting: list[str] | None = None
        """The characters of a paste that has begun and not ended."""
        self._printed: collections.deque[bytes] = collections.deque(maxlen=16)
        self._dirty = trio.Event()
        self._wait_for_change = trio.CancelScope()
        self._earliest_frame = 0.0
        self._latest_frame = float("inf")
        self._editor_has_terminal = False
        self._title = ""
        self._alert: tuple[str, str] | None = None
        """The notification to send with the next frame."""
        self._send_keys, self._receive_keys = trio.open_memory_channel[list[Any]](float("inf"))

    def refresh(self) -> None:
        """Have the scene drawn again at the next frame."""
        self._dirty.set()

    def refresh_in(self, seconds: float) -> None:
        """Have the scene drawn again within this time, even if nothing changes. It holds for one frame."""
        self._latest_frame = min(self._latest_frame, trio.current_time() + seconds)
        self._wait_for_change.deadline = self._latest_frame

    def set_title(self, title: str) -> None:
        """Set the window's title. The terminal gets its own back when the app ends."""
        if title != self._title:
            self._title = title
            with contextlib.suppress(OSError):  # The terminal has hung up, which `run` finds out.
                self.screen.set_title(title)

    def alert(self, title: str, body: str) -> None:
        """Ring the bell and send the terminal's own notification. Of several in one frame, the last is sent."""
        self._alert = (title, body)
        self.refresh()

    @contextlib.contextmanager
    def taken(self) -> Iterator[None]:
        """Take the terminal over and draw the first frame. It is restored however the block ends."""
        urwid.set_encoding("utf-8")
        with self._own_descriptors() as (self._input, self._output):
            screen = urwid.display.raw.Screen(
                self._input, self._output, bracketed_paste_mode=True, extended_keys=True, color_scheme_reporting=None
            )
            self.screen = screen
            screen.set_terminal_properties(urwid_depth(), bright_is_bold=False)
            screen.set_input_timeouts(complete_wait=0.03)
            self._events = urwid.TrioEventLoop()
            self._loop = _Loop(_Root(self._paint), screen=screen, event_loop=self._events, input_filter=self._read)
            try:
                self._loop.start()
                off: Any = "undefined"
                screen.tty_signal_keys(off, off, off, off, off, self._input.fileno(), keep=True)
                self._draw()
                yield
            finally:
                with contextlib.suppress(OSError):  # The terminal may have gone.
                    self._loop.stop()

    @contextlib.contextmanager
    def _own_descriptors(self) -> Iterator[tuple[TextIO, TextIO]]:
        """Give private handles to the terminal. Other code finds standard input empty, and prints to the scene."""
        sys.stdout.flush()
        saved = [os.dup(number) for number in range(3)]
        reading, writing = os.pipe()
        for number, replacement in enumerate([os.open(os.devnull, os.O_RDONLY), os.dup(writing), writing]):
            os.dup2(replacement, number)
            os.close(replacement)
        token = trio.lowlevel.current_trio_token()

        def drain() -> None:  # In a thread, since a full pipe would stop a `print` on the event loop for good.
            with open(reading, "rb", buffering=0) as pipe, contextlib.suppress(trio.RunFinishedError):
                while data := pipe.read(4096):
                    self._printed.append(data)
                    token.run_sync_soon(self.refresh, idempotent=True)

        threading.Thread(target=drain, daemon=True).start()
        try:
            with open(saved[0], closefd=False) as keys, open(saved[1], "w", encoding="utf-8", closefd=False) as screen:
                yield keys, screen
        finally:
            sys.stdout.flush()
            for number, original in enumerate(saved):
                os.dup2(original, number)
                os.close(original)

    async def run(self) -> None:
        """Draw frames and handle input, until cancelled or until the terminal hangs up."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._draw_frames)
            nursery.start_soon(self._take_input)
            with contextlib.suppress(urwid.InputClosedError):
                await self._events.run_async()
            nursery.cancel_scope.cancel()

    async def _draw_frames(self) -> None:
        while True:
            with trio.CancelScope(deadline=self._latest_frame) as self._wait_for_change:
                await self._dirty.wait()
            await trio.sleep_until(self._earliest_frame)
            self._dirty = trio.Event()
            self._draw()

    def _draw(self) -> None:
        began = time.thread_time()
        self._latest_frame = float("inf")
        if self._printed:
            data = b"".join(self._printed.popleft() for _ in range(len(self._printed)))
            self._scene.printed(data.decode(errors="replace"))
        if not self._editor_has_terminal and self.screen.started:
            with contextlib.suppress(OSError):  # The terminal has hung up, which `run` finds out.
                self._loop.draw_screen()
                if self._alert:
                    self.screen.bell()
                    self.screen.notify(*self._alert)
                    self._alert = None
        rest = min(0.25, 3 * (time.thread_time() - began))  # Slow frames must leave most of the time to the runs.
        self._earliest_frame = trio.current_time() + max(_FRAME_SECONDS, rest)

    def _paint(self, width: int, height: int) -> urwid.Canvas:
        lines = self._scene.draw(width, height)[-height:]
        lines += [[] for _ in range(height - len(lines))]
        return _canvas_of(self._selection.highlight(lines), self._scene.theme, width)

    def _read(self, keys: list[Any], _raw: list[int]) -> list[Any]:
        """Take all input away from urwid, for `_take_input`."""
        if "window resize" in keys:
            self._loop.screen_size = None
        self._send_keys.send_nowait(keys)
        return []

    async def _take_input(self) -> None:
        async for keys in self._receive_keys:
            for number, key in enumerate(keys, 1):
                if self._handle(key) and number < len(keys):
                    for _ in range(_TURNS_TO_OPEN_DIALOG):
                        await trio.lowlevel.checkpoint()
            if self._pasting is None and len(keys) == 1 and isinstance(keys[0], str):
                self._draw()  # A typed key does not wait for the frame clock.
                self._earliest_frame = 0  # Nor does a dialog that it opens.
            elif self._pasting is None:
                self.refresh()

    def _handle(self, key: Any) -> bool:
        """Handle one item of input. Return whether that may open a dialog for the keys that were typed ahead."""
        if key == "begin paste":
            self._pasting = []
        elif self._pasting is not None and key == "end paste":
            text = "".join(self._pasting)
            self._pasting = None
            self._scene.paste(text)
        elif self._pasting is not None and isinstance(key, str):
            self._pasting.append(key if len(key) == 1 else _PASTED_KEYS.get(key, ""))
        elif isinstance(key, str) and not key.startswith(("focus ", "window ")):
            self._selection.clear()
            return self._scene.key(canonical(key))
        elif key[0] == "color scheme":
            self._scene.follow_scheme(key[1])
        elif "mouse" in key[0]:
            self._mouse(*key)
        return False

    def _mouse(self, event: str, button: int, x: int, y: int) -> None:
        if button in _WHEEL_DIRECTIONS and event.endswith("press"):
            across, down = _WHEEL_DIRECTIONS[button]
            if "shift" in event:
                across, down = down, across
            self._selection.clear()
            self._scene.wheel(across, down, y)
        elif button == 1 and event.endswith("press"):
            self._selection.press(x, y)
        elif event.endswith("drag"):
            self._selection.drag(x, y)
        elif event.endswith("release") and self._selection.release():
            if text := self._selection.text():
                self._scene.copy(text)
            else:
                self._scene.click(x, y)

    async def edit(self, text: str) -> str:
        """Let the user change a text in their own editor, and return the result. Runs go on meanwhile."""
        command = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "message.md")
            path.write_text(text, "utf-8", "replace")
            self._editor_has_terminal = True
            self.screen.stop()
            try:
                streams: Any = {"stdin": self._input, "stdout": self._output, "stderr": self._output}
                line = f"{command} {shlex.quote(str(path))}"
                ended = await trio.run_process(line, shell=True, check=False, **streams)
            finally:
                self.screen.start()
                self._editor_has_terminal = False
                self._loop.screen_size = None
                self.refresh()
            if ended.returncode:
                raise InvalidInput(f"The editor {command!r} ended with status {ended.returncode}. The draft is kept.")
            return path.read_text("utf-8-sig", "replace").removesuffix("\n")
