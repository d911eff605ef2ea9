"""Chats as JSON Lines: one entry on each line, among lines of type `session`, of which the last holds."""

import contextlib
import fcntl
import io
import os
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path

import attrs

from atomic.actors.chat.store import ChatWriter, SessionInfo, Stored, already_open
from atomic.actors.journal_writer import in_thread
from atomic.values.errors import InvalidInput, WorkflowRunStorageError
from atomic.values.records import dump, from_json, load, to_json


def as_lines(entries: Sequence[bytes], info: SessionInfo | None) -> bytes:
    heading = [dump(to_json(info, compact=True))] if info else []
    return b"".join(line + b"\n" for line in (*heading, *entries))


def from_lines(data: bytes, source: Path) -> Stored:
    info, entries = None, []
    for number, line in enumerate(data.removeprefix(b"\xef\xbb\xbf").splitlines(), 1):
        if not line.strip():
            continue
        try:
            record = load(line)
            if record["type"] == SessionInfo.tag:
                info = from_json(record, SessionInfo)
            else:
                entries.append(line.strip())
        except (ValueError, LookupError, TypeError, RecursionError):
            raise InvalidInput(f"{source}, line {number}: this is no line of a session in UTF-8 JSON Lines.") from None
    if info is None:
        raise InvalidInput(f'{source} is no session: it has no line of type "session".')
    return info, entries


def _whole_lines(data: bytes) -> bytes:
    """Without a last line that a crash cut short."""
    end = data.rfind(b"\n") + 1
    try:
        load(data[end:])
    except ValueError:
        return data[:end]
    return data


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WorkflowRunStorageError(f"Cannot keep sessions in {path}: {error.strerror}.") from error


@attrs.frozen
class LineChats:
    _folder: Path

    def _path(self, chat_id: str) -> Path:
        return self._folder / f"{chat_id}.jsonl"

    def _read(self, path: Path) -> Stored | None:
        with _explained(path):
            data = _whole_lines(path.read_bytes()) if path.exists() else b""
        if not data:
            return None
        info, entries = from_lines(data, path)
        return attrs.evolve(info, id=path.stem), entries

    async def infos(self) -> list[SessionInfo]:
        def work() -> list[SessionInfo]:
            found = []
            for path in self._folder.glob("*.jsonl"):
                with contextlib.suppress(InvalidInput):  # Opening it by its id says what is wrong.
                    found += [stored[0]] if (stored := self._read(path)) else []
            return found

        return await in_thread(work)

    async def read(self, chat_id: str) -> Stored | None:
        return await in_thread(self._read, self._path(chat_id))

    @contextlib.asynccontextmanager
    async def writing(self, chat_id: str) -> AsyncIterator[ChatWriter]:
        path = self._path(chat_id)
        with _explained(path):
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            file = io.FileIO(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "r+")
        with file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise already_open(chat_id) from None
            with _explained(path):
                file.truncate(len(kept := _whole_lines(file.readall())))
            try:
                yield _Appender(path, file, b"\n" if kept and not kept.endswith(b"\n") else b"")
            finally:
                if not os.fstat(file.fileno()).st_size:
                    path.unlink(missing_ok=True)

    async def delete(self, chat_id: str) -> None:
        async with self.writing(chat_id):
            self._path(chat_id).unlink()


@attrs.define
class _Appender:
    _path: Path
    _file: io.FileIO
    _unwritten: bytes

    def write(self, entries: Sequence[bytes], info: SessionInfo | None) -> None:
        self._unwritten += as_lines(entries, info)
        with contextlib.suppress(OSError):  # `flushed` tries again, and reports it.
            self._drain()

    def _drain(self) -> None:
        while self._unwritten:
            self._unwritten = self._unwritten[self._file.write(self._unwritten) :]

    async def flushed(self) -> None:
        with _explained(self._path):
            self._drain()
            await in_thread(os.fsync, self._file.fileno())
