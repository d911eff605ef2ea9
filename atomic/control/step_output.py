"""Reads what a run's commands have printed: from their logs on this machine, or else from their results."""

import codecs
import itertools
import os
from collections.abc import AsyncGenerator, Callable
from pathlib import Path

import attrs

from atomic.actors.journal_writer import in_thread
from atomic.control.node_views import Graph
from atomic.journal.command_results import command_result
from atomic.journal.state import Node, RunState
from atomic.system.folders import step_log_file, step_log_folder

_PIECE_BYTES = 256 * 1024


@attrs.frozen
class Printed:
    """A piece of what a step's command has printed, or a line of `ctx.log`, which has no step.

    The text has known secrets masked. It has the command's own control characters, and may end inside a line. A line
    that the command left unfinished is ended once its step has stopped.
    """

    step_id: str | None
    title: str | None
    text: str
    skipped: int = 0
    """How many bytes were left out before this piece."""


class _StepOutput:
    """How far a reader has got in one step's output."""

    def __init__(self, path: Path, step_id: str, title: str) -> None:
        self._path = path
        self._step_id = step_id
        self._title = title
        self._offset = 0
        self._is_inside_line = False
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    async def read_file(self, last_bytes: int | None) -> AsyncGenerator[Printed, None]:
        """Give what the log has gained, up to the size that it has now."""
        try:
            size = (await in_thread(os.stat, self._path)).st_size
            skipped = self._skip(size, last_bytes)
            while self._offset < size:
                data = await in_thread(self._read, min(_PIECE_BYTES, size - self._offset))
                if not data:
                    return
                yield self._piece(data, skipped)
                skipped = 0
        except FileNotFoundError:  # The run has been deleted.
            return

    def read_result(self, node: Node, last_bytes: int | None) -> list[Printed]:
        """Return what the step's result has beyond that which was read already."""
        result = command_result(node)
        data = (result["stdout"] + result["stderr"]).encode(errors="replace") if result else b""
        skipped = self._skip(len(data), last_bytes)
        pieces = []
        while self._offset < len(data):
            pieces.append(self._piece(data[self._offset : self._offset + _PIECE_BYTES], skipped))
            skipped = 0
        return pieces

    def end_line(self) -> list[Printed]:
        """Return a line break, if the output so far does not end with one."""
        was_inside_line = self._is_inside_line
        self._is_inside_line = False
        return [Printed(self._step_id, self._title, "\n")] if was_inside_line else []

    def _skip(self, size: int, last_bytes: int | None) -> int:
        """Move on so that at most `last_bytes` are left to read, and return by how many bytes."""
        skipped = 0 if last_bytes is None else max(0, size - self._offset - last_bytes)
        self._offset += skipped
        return skipped

    def _read(self, count: int) -> bytes:
        with open(self._path, "rb") as file:
            file.seek(self._offset)
            return file.read(count)

    def _piece(self, data: bytes, skipped: int) -> Printed:
        self._offset += len(data)
        self._is_inside_line = not data.endswith(b"\n")
        if skipped:  # The piece begins with a whole line, so that no character or escape sequence is cut.
            self._decoder.reset()
            cut = data.find(b"\n", 0, -1) + 1
            data = data[cut:]
            skipped += cut
        return Printed(self._step_id, self._title, self._decoder.decode(data), skipped)


class OutputReader:
    """Gives each piece of a run's output once. With `is_wanted` it reads only those steps, and no `ctx.log` lines."""

    def __init__(self, is_wanted: Callable[[Node], bool] | None, last_bytes: int | None) -> None:
        self._is_wanted = is_wanted
        self._last_bytes = last_bytes
        self._version = 0
        self._log_lines_read = 0
        self._outputs: dict[int, _StepOutput] = {}
        self.running: list[Node] = []
        """The steps that were at work at the last `read`, and so may print more without any new event."""

    async def read(self, state: RunState) -> AsyncGenerator[Printed, None]:
        """Give what is new since the last call, step by step in the order of their starts."""
        nodes = self._steps_to_read(state)
        # The state moves on during each wait. A step's log is whole before the step ends, so this comes first.
        self.running = [node for node in nodes if node.status == "running"]
        lines = [] if self._is_wanted else list(itertools.islice(state.logs.values(), self._log_lines_read, None))
        self._log_lines_read += len(lines)
        lines.reverse()
        running = {node.index for node in self.running}
        logs = await in_thread(_files_in, step_log_folder(state.run_id)) if nodes else set()
        graph = Graph(state)
        for node in nodes:
            while lines and lines[-1].at <= node.start.at:
                yield Printed(None, None, lines.pop().text + "\n")
            path = step_log_file(state.run_id, graph.id(node.index))
            has_log = path.name in logs
            if not has_log and (node.index in running or command_result(node) is None):
                continue
            if node.index not in self._outputs:
                self._outputs[node.index] = _StepOutput(path, graph.id(node.index), graph.view(node).title)
            output = self._outputs[node.index]
            if has_log:
                async for piece in output.read_file(self._last_bytes):
                    yield piece
            else:
                for piece in output.read_result(node, self._last_bytes):
                    yield piece
            if node.index not in running:
                for piece in output.end_line():
                    yield piece
        while lines:
            yield Printed(None, None, lines.pop().text + "\n")

    def _steps_to_read(self, state: RunState) -> list[Node]:
        since = self._version
        self._version = state.version
        if since == state.version:
            return self.running
        running = {node.index for node in self.running}
        changed = (node for node in state.nodes if node.version > since or node.index in running)
        return [
            node for node in changed if node.start.kind == "tool" and (not self._is_wanted or self._is_wanted(node))
        ]


def _files_in(folder: Path) -> set[str]:
    try:
        return set(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return set()
