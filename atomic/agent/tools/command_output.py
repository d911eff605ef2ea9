"""A command's output, with secrets masked: its end in memory, and all of it in a file once it is too long to show."""

import codecs
import os
from collections.abc import Callable, Iterable
from pathlib import Path

import trio

from atomic.values import limits
from atomic.values.secrets import StreamMask

_PROGRESS_BYTES = 8192


class CommandOutput:
    """Collects what one command prints.

    Secrets are masked as the output arrives, so that neither a later cut nor the log file can show a part of one.
    """

    def __init__(self, folder: Path, progress: Callable[[str], None] | None, secrets: Iterable[str]) -> None:
        """The log file goes in `folder`. `secrets` are the values that the command was given."""
        self.progress = progress
        self._folder = folder
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._mask = StreamMask(secrets)
        self._tail = bytearray()
        self._size = 0
        self._lines = 0
        self._size_when_taken = 0
        self._log: Path | None = None
        self._log_problem: str | None = None

    async def add(self, chunk: bytes) -> None:
        """Take the next bytes that the command printed."""
        await self._keep(self._mask.feed(self._decoder.decode(chunk)))

    async def flush(self) -> None:
        """Take what was held back in case it began a secret. Call it when the command has ended."""
        with trio.CancelScope(shield=True):
            await self._keep(self._mask.feed(self._decoder.decode(b"", final=True)) + self._mask.flush())

    async def _keep(self, masked: str) -> None:
        if not masked:
            return
        chunk = masked.encode(errors="surrogateescape")
        self._lines += chunk.count(b"\n")
        size = self._size + len(chunk)
        too_long_to_show = size > limits.TOOL_RESULT_CHARACTERS or self._lines > limits.TOOL_RESULT_LINES
        if too_long_to_show and not self._log_problem:
            unsaved = chunk if self._log else bytes(self._tail) + chunk
            await trio.to_thread.run_sync(self._save, unsaved)
        self._size = size
        self._tail += chunk
        del self._tail[: -2 * limits.TOOL_RESULT_CHARACTERS]
        if self.progress:
            self.progress(chunk[-_PROGRESS_BYTES:].decode(errors="replace"))

    def _save(self, data: bytes) -> None:
        try:
            if not self._log:
                self._folder.mkdir(0o700, parents=True, exist_ok=True)
                self._log = self._folder / f"{os.urandom(6).hex()}.log"
            with open(self._log, "ab", opener=_for_owner_only) as file:
                file.write(data)
            if self._size > limits.COMMAND_LOG_BYTES:
                self._log_problem = f"Only the first {limits.COMMAND_LOG_BYTES // 2**30} GiB is in {self._log}"
        except OSError as error:
            self._log_problem = f"The rest could not be saved: {error}"

    def text(self, since: int = 0) -> str:
        """Return the end of what came after the first `since` bytes, with a note of where any more is."""
        wanted = self._size - since
        start = max(len(self._tail) - wanted, 0)
        in_memory = self._tail[start:].decode(errors="replace")
        lines = in_memory[-limits.TOOL_RESULT_CHARACTERS :].split("\n")
        shown = "\n".join(lines[-limits.TOOL_RESULT_LINES - 1 :])
        if shown == in_memory and wanted <= len(self._tail):
            return shown
        rest = self._log_problem or f"All of it is in {self._log}"
        return f"[This is the end of {self._size:,} bytes of output. {rest}]\n{shown}"

    def take(self) -> str:
        """Return the text that has come since this method was last called."""
        since = self._size_when_taken
        self._size_when_taken = self._size
        return self.text(since)


def _for_owner_only(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
