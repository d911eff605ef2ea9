"""A run's progress on standard error: a line for each finished step and, on a terminal, the unfinished ones below."""

import contextlib
import itertools
import os
import shutil
import time
from collections.abc import Callable

import click
import trio

from atomic.cli.live import Line, LiveLines
from atomic.cli.text import join_present, spend
from atomic.control.drawing import MARKS
from atomic.control.lifecycle import Commit, Lifecycle
from atomic.control.node_views import NodeView
from atomic.control.runtime import Runtime
from atomic.journal.statuses import ENDED
from atomic.values.errors import AtomicError
from atomic.values.records import Json
from atomic.values.terminal import duration, one_line, printable

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_COLOURS = {
    "completed": "green",
    "failed": "red",
    "cancelled": "yellow",
    "running": "cyan",
    "waiting": "magenta",
    "paused": "yellow",
}
_MOST_LIVE_STEPS = 12
_FRAME_SECONDS = 0.1


class Progress:
    """Shows the one run that a foreground command hosts."""

    def __init__(self, live: LiveLines) -> None:
        self._live = live
        self._is_coloured = live.is_terminal and not os.environ.get("NO_COLOR")
        self._unfinished: dict[int, Callable[[int], NodeView]] = {}
        """The index of each step that has begun and not ended, with the function that gives its view."""
        self._activity: dict[str, str] = {}
        """What each stage's agent is doing, by the stage's id."""
        self._is_running = True
        self._changed = trio.Event()

    def committed(self, commit: Commit) -> None:
        """Print the lines for a commit's events."""
        lines = []
        for event in commit.events:
            if event.node_index is not None:
                line = self._step_changed(commit, event, event.node_index)
            else:
                line = self._run_changed(event)
            if line is not None:
                lines.append(line + "\n")
        if lines:
            self._live.print("".join(lines))
        if not self._is_running:
            self._changed.set()

    def _run_changed(self, event: Lifecycle) -> str | None:
        if event.target == "log":
            return printable(event.message or "")
        if event.target == "warning":
            return f"! {printable(event.message or '')}"
        self._is_running = event.status == "running"
        self._changed.set()
        if event.action == "pause":
            return f"Paused by {one_line(str(event.actor))}."
        if event.action == "resume":
            return f"Resumed by {one_line(str(event.actor))}."
        return None

    def _step_changed(self, commit: Commit, event: Lifecycle, index: int) -> str | None:
        if event.status in ENDED:
            self._unfinished.pop(index, None)
            return self._finished_line(commit.step(index))
        is_new = index not in self._unfinished
        self._unfinished[index] = commit.step
        has_begun_stage = is_new and event.target == "stage" and event.status == "running"
        # Without live lines, a long stage would show nothing until it ends. One that a fork reuses has ended already.
        if has_begun_stage and not self._live.is_terminal and commit.step(index).status not in ENDED:
            return f"{MARKS['running']} {one_line(event.node_name or '', 60)}"
        return None

    def _finished_line(self, step: NodeView) -> str:
        self._activity.pop(step.id, None)
        note = ""
        if step.reused or step.not_reused:
            note = f"({step.not_reused or 'reused'})"
        if step.error:
            note += f" {step.error.message}"
        mark = MARKS[step.status]
        if self._is_coloured:
            mark = click.style(mark, fg=_COLOURS.get(step.status))
        return f"{mark} {_describe(step, note and one_line(note, 160))}"

    async def animate(self, runtime: Runtime, run_id: str) -> None:
        """Keep drawing the unfinished steps, until cancelled."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._follow_agents, runtime, run_id)
            while True:
                await trio.sleep(_FRAME_SECONDS)
                self._changed = trio.Event()
                self._live.show(self._live_lines())
                if not self._is_running:  # A run may wait for days, and nothing moves meanwhile.
                    await self._changed.wait()

    async def _follow_agents(self, runtime: Runtime, run_id: str) -> None:
        with contextlib.suppress(AtomicError):  # The command's own wait reports a run that has gone.
            async with runtime.stream(run_id) as events:
                async for each in events:
                    activity = _activity(each.event)
                    if activity is not None:
                        self._activity[each.stage_id] = activity

    def spinner(self) -> str:
        """Return the mark of a running step at this moment."""
        if os.environ.get("ATOMIC_REDUCED_MOTION", "0") not in ("", "0"):
            return MARKS["running"]
        return _SPINNER[int(time.time() / _FRAME_SECONDS) % len(_SPINNER)]

    def _live_lines(self) -> list[Line]:
        room = max(1, min(_MOST_LIVE_STEPS, shutil.get_terminal_size().lines - 3))
        lines: list[Line] = []
        for index, view_of in itertools.islice(self._unfinished.items(), room):
            step = view_of(index)
            if step.status not in ENDED:
                mark = self.spinner() if step.status == "running" else MARKS[step.status]
                text = _describe(step, self._activity.get(step.id, ""))
                lines.append([(mark, _COLOURS.get(step.status, "")), (f" {text}", "")])
        if len(self._unfinished) > room:
            lines.append([(f"  and {len(self._unfinished) - room} more", "")])
        return lines


def _describe(step: NodeView, note: str) -> str:
    title = "· " * step.depth + one_line(step.title, 60)
    return join_present("  ", title, duration(step.took), spend(step.usage), note)


def _activity(event: Json) -> str | None:
    """Return a few words for what an agent is doing, or `None` if this event of the agent does not say."""
    match event["type"]:
        case "tool_execution_start":
            arguments = event["args"]
            subject = next(iter(arguments.values()), "") if isinstance(arguments, dict) else ""
            return one_line(f"{event['toolName']} {subject}", 80)
        case "status_line" if event["key"] == "startup":
            return one_line(event["text"] or "", 80)
        case "turn_start":
            return "waiting for the model"
        case "delta":
            return {"text": "writing", "thinking": "thinking"}.get(event["kind"], "calling a tool")
        case "retrying":
            return one_line(f"retrying: {event['reason']}", 80)
        case "compaction_start":
            return "compacting"
        case _:
            return None
