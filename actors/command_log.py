"""Copies what a step's command prints to a file, from which any process on the machine can follow it."""

import codecs
import contextlib
import os
from collections.abc import AsyncIterator, Iterable
from pathlib import Path

import trio

from atomic.journal.state import RunState
from atomic.system.folders import step_log_file
from atomic.system.processes import OutputListener, StreamName
from atomic.values.secrets import StreamMask

_STREAMS: tuple[StreamName, ...] = ("stdout", "stderr")


@contextlib.asynccontextmanager
async def command_log(state: RunState, step: int, secrets: Iterable[str] = ()) -> AsyncIterator[OutputListener]:
    """Give the block a listener that adds a command's output to the step's log, with these and known secrets masked."""
    node = state.nodes[step]
    log = _Log(step_log_file(state.run_id, state.node_id(node)), node.attempts, tuple(secrets))
    try:
        yield log.add
    finally:
        with trio.CancelScope(shield=True):
            await log.flush()


class _Log:
    """Has both streams of one command, in the order in which they arrive. A silent command makes no file."""

    def __init__(self, path: Path, attempt: int, secrets: tuple[str, ...]) -> None:
        self._path = path
        self._heading = f"\n[Attempt {attempt}]\n" if attempt > 1 else ""
        self._decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in _STREAMS}
        self._masks = {name: StreamMask(secrets) for name in _STREAMS}
        self._writing = trio.Lock()
        self._has_failed = False

    async def add(self, stream: StreamName, chunk: bytes) -> None:
        await self._write(self._masks[stream].feed(self._decoders[stream].decode(chunk)))

    async def flush(self) -> None:
        """Write what was held back because it might have begun a character or a secret."""
        for stream, mask in self._masks.items():
            await self._write(mask.feed(self._decoders[stream].decode(b"", final=True)) + mask.flush())

    async def _write(self, text: str) -> None:
        if text and not self._has_failed:
            async with self._writing:
                await trio.to_thread.run_sync(self._append, self._heading + text)
                self._heading = ""

    def _append(self, text: str) -> None:
        try:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(text.encode())
        except OSError:  # A full disk must not fail the step. Without the file, readers take the step's result.
            self._has_failed = True
            with contextlib.suppress(OSError):
                self._path.unlink()
