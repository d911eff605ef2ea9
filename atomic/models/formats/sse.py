"""Server-sent events, of which only the data matters: every format names an event's type inside it."""

from atomic.models.failures import RequestFailed


class Events:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._line = bytearray()
        self._data = bytearray()
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[str]:
        """The data of each event that this part of the stream completes."""
        if not chunk:
            return []
        lines = chunk.splitlines()
        if self._after_cr and chunk.startswith(b"\n"):
            del lines[0]
        self._after_cr = chunk.endswith(b"\r")
        unfinished = b"" if self._after_cr or chunk.endswith(b"\n") else lines.pop()
        if lines and self._line:
            lines[0], self._line = b"".join((self._line, lines[0])), bytearray()
        self._line += unfinished
        events = []
        for line in lines:
            if line.startswith((b"data:", b"\xef\xbb\xbfdata:")):  # A stream may begin with a byte order mark.
                self._data += line.partition(b":")[2].removeprefix(b" ") + b"\n"
            elif self._data and not line:
                events.append(self._data[:-1].decode(errors="replace"))
                self._data.clear()
        if len(self._line) + len(self._data) > self._limit:
            raise RequestFailed("transient", f"An event of the stream is larger than {self._limit >> 20} MiB.")
        return events
