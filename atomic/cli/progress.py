"""A run's progress on standard error: a line for each finished step, and on a terminal, the live ones below."""

import contextlib
import os
import shutil
import sys
import threading
import time
import unicodedata
from collections.abc import Iterator
from typing import Any, TextIO

import trio

from atomic.actors.core import Overrun
from atomic.cli.text import spend
from atomic.control.drawing import MARKS
from atomic.control.host import Hosted
from atomic.control.node_views import question_in, title_of
from atomic.journal import events
from atomic.journal.selectors import SHOWN
from atomic.journal.state import Node, RunState
from atomic.journal.statuses import ENDED
from atomic.values.terminal import duration, one_line, printable

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_COLOURS = {"completed": "32", "failed": "31", "cancelled": "33", "running": "36", "waiting": "35", "paused": "33"}
_MOST_LIVE = 12


def _fit(text: str, columns: int) -> str:
    for index, character in enumerate(text):
        if (columns := columns - (2 if unicodedata.east_asian_width(character) in "WF" else 1)) < 0:
            return text[:index]
    return text


class Progress:
    def __init__(self) -> None:
        self._out = sys.stderr
        self.animated = self._out.isatty() and os.environ.get("TERM") != "dumb"
        self._coloured = self.animated and not os.environ.get("NO_COLOR")
        self._lock = threading.RLock()
        self._drawn = 0
        self._suspended = self._mid_line = False
        self._live: dict[int, str] = {}
        """What each unfinished step's agent is doing."""

    def _write(self, text: str) -> None:
        with self._lock, contextlib.suppress(OSError):
            self._out.write(f"\x1b[{self._drawn}F\x1b[J" * bool(self._drawn) + text)
            self._out.flush()
            self._drawn = 0

    def _line(self, state: RunState, node: Node, mark: str, note: str = "") -> str:
        depth = sum(outer.start.kind == "workflow" for outer in state.enclosing(node))
        took = duration((node.ended_at or time.time()) - node.start.at - node.idle)
        title = one_line(title_of(node.start.name, question_in(node)), 60)
        text = "  ".join(filter(None, ["· " * depth + title, took, spend(node.usage), note]))
        if self.animated:
            text = _fit(text, shutil.get_terminal_size().columns - 3)
        return f"\x1b[{_COLOURS.get(node.status, '0')}m{mark}\x1b[0m {text}\n" if self._coloured else f"{mark} {text}\n"

    def committed(self, state: RunState, batch: list[events.Event]) -> None:
        lines = []
        first = len(state.nodes) - sum(type(event) is events.StepStarted for event in batch)
        self._live |= dict.fromkeys(range(first, len(state.nodes)), "")
        reused = {id(node.start) for node in state.nodes[first:] if node.outcome}
        for event in batch:
            match event:
                case events.StepRestarted(step=step):
                    self._live[step] = ""
                case (
                    events.StepFinished(step=step)
                    | events.StepMarked(step=step, status="completed" | "failed" | "cancelled")
                ):
                    self._live.pop(step, None)
                    if (node := state.nodes[step]).start.kind in SHOWN:
                        verdicts = _verdicts(state, node)
                        notes = [f"({why or 'reused'})" for why in verdicts] + [
                            node.error.message if node.error else ""
                        ]
                        lines.append(self._line(state, node, MARKS[node.status], one_line(" ".join(notes), 160)))
                case events.StepStarted(kind="stage", name=name) if not self.animated and id(event) not in reused:
                    lines.append(f"{MARKS['running']} {one_line(name, 60)}\n")
                case events.Logged(text=text):
                    lines.append(printable(text) + "\n")
                case events.Warned(text=text):
                    lines.append(f"! {printable(text)}\n")
                case events.RunChanged(action="pause", actor=actor):
                    lines.append(f"Paused by {one_line(str(actor))}.\n")
                case events.RunChanged(action="resume" | "unpause", actor=actor):
                    lines.append(f"Resumed by {one_line(str(actor))}.\n")
        if lines:
            self._write("".join(lines))

    async def animate(self, hosted: Hosted) -> None:
        async def listen() -> None:
            with hosted.feed.subscribe() as feed:
                async for item in feed:
                    if not isinstance(item, Overrun):
                        self._live[item[0]] = _activity(item[1], self._live.get(item[0], ""))

        state = hosted.log.state
        async with trio.open_nursery() as nursery:
            nursery.start_soon(listen)
            while not hosted.released:
                self._draw(state)
                if state.status != "running":
                    await hosted.log.watched.changed()
                await trio.sleep(0.1)

    def spinner(self) -> str:
        still = os.environ.get("ATOMIC_REDUCED_MOTION", "0") not in ("", "0")
        return MARKS["running"] if still else _SPINNER[int(time.time() * 10) % len(_SPINNER)]

    def _draw(self, state: RunState) -> None:
        nodes = [state.nodes[index] for index in self._live if index < len(state.nodes)]
        nodes = [node for node in nodes if node.start.kind in SHOWN and node.status not in ENDED]
        spinner = self.spinner()
        most = max(1, min(_MOST_LIVE, shutil.get_terminal_size().lines - 3))
        lines = [
            self._line(state, node, spinner if node.status == "running" else MARKS[node.status], self._live[node.index])
            for node in nodes[:most]
        ]
        lines += [f"  and {len(nodes) - most} more\n"] if len(nodes) > most else []
        with self._lock:
            if not (self._suspended or self._mid_line):
                self._write("".join(lines))
                self._drawn = len(lines)

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """Leaves the terminal to a question."""
        self._write("")
        self._suspended = True
        try:
            yield
        finally:
            self._suspended = False

    def write_above(self, stream: TextIO, text: str) -> int:
        with self._lock:
            self._write("")
            if text:
                self._mid_line = not text.endswith("\n") and stream.isatty()
            return stream.write(text)

    @contextlib.contextmanager
    def sharing_terminal(self) -> Iterator[None]:
        """What the workflow prints goes above the live lines."""
        with contextlib.redirect_stdout(_Above(self, sys.stdout)), contextlib.redirect_stderr(_Above(self, sys.stderr)):
            try:
                yield
            finally:
                self._write("")


class _Above:
    """Stands in for standard output or standard error."""

    def __init__(self, progress: Progress, stream: TextIO) -> None:
        self._progress, self._stream = progress, stream

    def write(self, text: str) -> int:
        return self._progress.write_above(self._stream, text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _verdicts(state: RunState, node: Node) -> list[str | None]:
    """Why a fork ran the step, or `None` if it was reused. A stage of several prompts goes by the first that ran."""
    several = state.created.forked_from and node.start.block and node.start.kind == "stage"
    own = [each for each in state.nodes[node.index :] if each.start.within == node.index] if several else [node]
    whys = [state.verdicts[each.index].why for each in own if each.index in state.verdicts]
    return [next(filter(None, whys), None)] if whys else []


def _activity(event: Any, before: str) -> str:
    match event.tag:
        case "tool_execution_start":
            subject = next(iter(event.args.values()), "") if isinstance(event.args, dict) else ""
            return one_line(f"{event.tool_name} {subject}", 80)
        case "status_line" if event.key == "startup":
            return one_line(event.text or "", 80)
        case "turn_start":
            return "waiting for the model"
        case "delta":
            return {"text": "writing", "thinking": "thinking"}.get(event.kind, "calling a tool")
        case "retrying":
            return one_line(f"retrying: {event.reason}", 80)
        case "compaction_start":
            return "compacting"
        case _:
            return before
