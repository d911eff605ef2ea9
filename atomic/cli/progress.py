"""A run's progress on standard error: a line for each finished step and, on a terminal, the unfinished ones below."""

import contextlib
import itertools
import os
import shutil
import time
from typing import TYPE_CHECKING

import click
import trio

from atomic.cli.live import Line, LiveLines
from atomic.cli.text import join_present, spend
from atomic.control.commits import Change, StepChange
from atomic.control.drawing import MARKS
from atomic.control.lifecycle import LifecycleEvent
from atomic.control.node_views import mark_for
from atomic.control.runtime import Runtime
from atomic.control.stage_events import StageEvent
from atomic.journal.statuses import ENDED
from atomic.values.command_text import without_colours
from atomic.values.errors import AtomicError
from atomic.values.terminal import duration, one_line, printable

if TYPE_CHECKING:
    from atomic.agent.collector import AgentStatus

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_COLOURS = {
    "completed": "green",
    "failed": "red",
    "cancelled": "yellow",
    "running": "cyan",
    "waiting": "magenta",
    "paused": "yellow",
}
_ACTIVITY_WORDS = {
    "waiting": "waiting for the model",
    "writing": "writing",
    "thinking": "thinking",
    "preparing_call": "calling a tool",
    "compacting": "compacting",
}
_MOST_LIVE_STEPS = 12
_FRAME_SECONDS = 0.1
_KEPT_OUTPUT = 2048


class RunProgress:
    """Shows the one run that a foreground command hosts."""

    def __init__(self, live: LiveLines) -> None:
        self._live = live
        self._is_coloured = live.is_terminal and not os.environ.get("NO_COLOR")
        self._unfinished: dict[int, StepChange] = {}
        """The steps that have begun and not ended, by their indexes."""
        self._agents: dict[str, AgentStatus] = {}
        """What each stage's agent is doing, by the stage's id."""
        self._printed: dict[str | None, str] = {}
        """The end of what each running command has printed, by its step's id."""
        self._is_running = True
        self._changed = trio.Event()

    def committed(self, changes: list[Change]) -> None:
        """Print the lines for what one commit has changed."""
        lines = []
        for change in changes:
            line = self._step_changed(change) if isinstance(change, StepChange) else self._run_changed(change)
            if line is not None:
                lines.append(line + "\n")
        if lines:
            self._live.print("".join(lines))
        if not self._is_running:
            self._changed.set()

    def _run_changed(self, event: LifecycleEvent) -> str | None:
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

    def _step_changed(self, step: StepChange) -> str | None:
        if step.is_end:
            self._unfinished.pop(step.index, None)
            if self._agents:
                self._agents.pop(step.id, None)
            if self._printed:
                self._printed.pop(step.id, None)
            return self._finished_line(step)
        is_new = step.index not in self._unfinished
        self._unfinished[step.index] = step
        # Without live lines, a long stage would show nothing until it ends. One that a fork reuses has ended already.
        if is_new and step.kind == "stage" and step.status == "running" and not self._live.is_terminal:
            return f"{MARKS['running']} {one_line(step.title, 60)}"
        return None

    def _finished_line(self, step: StepChange) -> str:
        note = ""
        if reuse := step.reuse:
            note = f"({reuse})"
        status = mark_for(step.status, step.exit_code)
        if status != step.status:
            note += f" exit {step.exit_code}"
        if step.error:
            note += f" {step.error}"
        mark = MARKS[status]
        if self._is_coloured:
            mark = click.style(mark, fg=_COLOURS.get(status))
        return f"{mark} {_describe(step, note and one_line(note, 160))}"

    async def animate(self, runtime: Runtime, run_id: str) -> None:
        """Keep drawing the unfinished steps, until cancelled."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._follow_agents, runtime, run_id)
            nursery.start_soon(self._follow_commands, runtime, run_id)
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
                    self._apply(each)

    async def _follow_commands(self, runtime: Runtime, run_id: str) -> None:
        with contextlib.suppress(AtomicError):
            async with runtime.output(run_id, last_bytes=_KEPT_OUTPUT) as pieces:
                async for piece in pieces:
                    if any(step.id == piece.step_id for step in self._shown_steps()):
                        text = self._printed.get(piece.step_id, "") + piece.text
                        self._printed[piece.step_id] = text[-_KEPT_OUTPUT:]

    def _shown_steps(self) -> list[StepChange]:
        room = max(1, min(_MOST_LIVE_STEPS, shutil.get_terminal_size().lines - 3))
        return list(itertools.islice(self._unfinished.values(), room))

    def _apply(self, each: StageEvent) -> None:
        from atomic.agent.collector import AgentStatus, event_from_json  # A run without agents does not load them.

        event = event_from_json(each.event)
        if event is None:
            return
        if each.stage_id not in self._agents:
            self._agents[each.stage_id] = AgentStatus()
        self._agents[each.stage_id].apply(event)

    def spinner(self) -> str:
        """Return the mark of a running step at this moment."""
        if os.environ.get("ATOMIC_REDUCED_MOTION", "0") not in ("", "0"):
            return MARKS["running"]
        return _SPINNER[int(time.time() / _FRAME_SECONDS) % len(_SPINNER)]

    def _live_lines(self) -> list[Line]:
        shown = self._shown_steps()
        lines: list[Line] = []
        for step in shown:
            if step.status not in ENDED:
                mark = self.spinner() if step.status == "running" else MARKS[step.status]
                agent = self._agents.get(step.id)
                text = _describe(step, _activity(agent) if agent else _last_line(self._printed.get(step.id, "")))
                lines.append([(mark, _COLOURS.get(step.status, "")), (f" {text}", "")])
        if len(self._unfinished) > len(shown):
            lines.append([(f"  and {len(self._unfinished) - len(shown)} more", "")])
        return lines


def _describe(step: StepChange, note: str) -> str:
    title = "· " * step.depth + one_line(step.title, 60)
    return join_present("  ", title, duration(step.took), spend(step.usage), note)


def _last_line(output: str) -> str:
    return one_line(without_colours(output).rstrip().rpartition("\n")[2])


def _activity(agent: "AgentStatus") -> str:
    """Return a few words on what a stage's agent is doing."""
    if agent.startup:
        return one_line(agent.startup, 80)
    if agent.activity == "running_tool" and agent.tool:
        arguments = agent.tool.args
        subject = next(iter(arguments.values()), "") if isinstance(arguments, dict) else ""
        return one_line(f"{agent.tool.tool_name} {subject}", 80)
    if agent.activity == "retrying" and agent.retry:
        return one_line(f"retrying: {agent.retry.reason}", 80)
    return _ACTIVITY_WORDS.get(agent.activity, "")
