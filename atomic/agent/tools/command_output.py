"""A command's output: its end in memory, and all of it in a file once it is too long to show."""

import codecs
import os
import tempfile
from collections.abc import Callable

import trio

from atomic.agent.tools.limits import MOST_CHARACTERS, MOST_LINES
from atomic.values.secrets import hide_keys

LARGEST_LOG = 2**30
_LARGEST_UPDATE = 8192


class CommandOutput:
    def __init__(self, progress: Callable[[str], None] | None = None) -> None:
        self.progress = progress
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._end = bytearray()
        self._size = self._lines = self._taken = 0
        self._log: str | None = None
        self._log_problem: str | None = None

    async def add(self, chunk: bytes) -> None:
        self._lines += chunk.count(b"\n")
        size = self._size + len(chunk)
        if (size > MOST_CHARACTERS or self._lines > MOST_LINES) and not self._log_problem:
            await trio.to_thread.run_sync(self._save, chunk if self._log else bytes(self._end) + chunk)
        self._size = size
        self._end += chunk
        del self._end[: -2 * MOST_CHARACTERS]
        if self.progress and (text := self._decoder.decode(chunk[-_LARGEST_UPDATE:])):
            self.progress(hide_keys(text))

    def _save(self, data: bytes) -> None:
        try:
            if not self._log:
                with tempfile.NamedTemporaryFile(prefix="atomic-output-", suffix=".log", delete=False) as created:
                    self._log = created.name
            with open(self._log, "ab", opener=_without_symlinks) as file:
                file.write(data)
            if self._size > LARGEST_LOG:
                self._log_problem = f"Only the first {LARGEST_LOG // 2**30} GiB is in {self._log}"
        except OSError as error:
            self._log_problem = f"The rest could not be saved: {error}"

    def text(self, since: int = 0) -> str:
        """The end of what came after the first `since` bytes, with a note of where any more is."""
        wanted = self._size - since
        whole = hide_keys(self._end[max(len(self._end) - wanted, 0) :].decode(errors="replace"))
        shown = "\n".join(whole[-MOST_CHARACTERS:].split("\n")[-MOST_LINES - 1 :])
        if shown == whole and wanted <= len(self._end):
            return shown
        rest = self._log_problem or f"All of it is in {self._log}"
        return f"[This is the end of {self._size:,} bytes of output. {rest}]\n{shown}"

    def take(self) -> str:
        """The text since the last call."""
        since, self._taken = self._taken, self._size
        return self.text(since)


def _without_symlinks(path: str, flags: int) -> int:
    """The log lies where the command can write, and so could swap it for a link to a file that it cannot."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
