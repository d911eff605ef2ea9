"""Moves runs between journals as JSON Lines: a header, a line for each run, and a count that shows the file is whole.

These functions block, so call them in a thread.
"""

import codecs
import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import BinaryIO, NamedTuple

import attrs
import msgspec

from atomic.control.host import summary_of
from atomic.journal.changes import FilesChanged
from atomic.journal.code_events import CodeChosen
from atomic.journal.contents import export_contents, keep_exported, unpack_exported
from atomic.journal.encoding import decode_events, encode_event
from atomic.journal.events import Event, RunCreated, RunMoved, SourceMoved
from atomic.journal.migrations import convert_rows
from atomic.journal.schema import VERSION
from atomic.journal.state import fold
from atomic.journal.store import CHAT, EVENTS, Lease, Listing, Owner, PackedContent, Store, Write
from atomic.values.errors import InvalidInput
from atomic.values.records import dump
from atomic.workspace.file_secrets import secrets_in_file
from atomic.workspace.patches import listed

PAGE = 500
"""How many runs are listed with one query."""
BATCH_BYTES = 1 << 20
"""How much of a file is imported in one commit."""
_NO_SUMMARY = msgspec.Raw(b"null")


class _Typed(msgspec.Struct):
    type: str = ""


_read_type = msgspec.json.Decoder(_Typed).decode
_NAME_CODE = (RunCreated.__struct_config__.tag, CodeChosen.__struct_config__.tag)


class ExportLine(msgspec.Struct, omit_defaults=True, rename="camel"):
    """A line of an export: the header, a run or a chat, or the closing count."""

    atomic_export: int | None = None
    """In the header, the format's version."""
    rows: list[tuple[int, msgspec.Raw]] | None = None
    """A run's rows, each with its stream."""
    summary: msgspec.Raw = _NO_SUMMARY
    """A chat's summary for listings. A run's is made afresh when it is imported."""
    contents: tuple[PackedContent, ...] = ()
    """The contents of files that the run uses. Each comes after its base."""
    count: int | None = None


@attrs.define
class Tally:
    """What an export or an import did."""

    done: int = 0
    present: int = 0
    """How many runs the journal had already."""
    problems: list[str] = attrs.Factory(list)


def every(store: Store, project: str | None) -> Iterator[Listing]:
    """Yield the project's runs, oldest first. With no project, yield every run and chat."""
    after = 0
    while page := store.scan(project, after, PAGE):
        yield from page
        after = page[-1].row


def export_runs(store: Store, listings: Iterable[Listing], file: BinaryIO, *, secrets: bool = False) -> Tally:
    """Write these runs to the file, and report those that are left out.

    Those are the runs that a process has, and without `secrets` those whose stored files hold one. A run is never
    written without some of its files, because it could not go on from there.
    """
    tally = Tally()
    file.write(dump(ExportLine(atomic_export=VERSION)) + b"\n")
    for listing in listings:
        if listing.owner:  # It would go on in both journals.
            tally.problems.append(f"{listing.run_id} is left out: process {listing.owner.pid} has it. Quit it first.")
        elif rows := store.read_all(listing.run_id):
            contents = tuple(export_contents(store, listing.run_id))
            if contents and not secrets and (paths := _files_with_secrets(rows, contents)):
                tally.problems.append(
                    f"{listing.run_id} is left out: it has what looks like a secret, in {listed(paths)}. "
                    "To export it all the same, add --secrets."
                )
                continue
            summary = listing.summary if listing.project.startswith(CHAT) else None
            line = ExportLine(
                rows=[(stream, msgspec.Raw(_with_import_mark(stream, body, imported=False))) for stream, body in rows],
                summary=msgspec.Raw(summary) if summary else _NO_SUMMARY,
                contents=contents,
            )
            file.write(dump(line) + b"\n")
            tally.done += 1
    file.write(dump(ExportLine(count=tally.done)) + b"\n")
    return tally


def _files_with_secrets(rows: Iterable[tuple[int, bytes]], contents: Sequence[PackedContent]) -> list[str]:
    """Return the files that a run has changed, and of which these contents have a version with a secret."""
    paths_by_content: dict[str, set[str]] = {}
    for stream, body in rows:
        with contextlib.suppress(msgspec.DecodeError):  # A damaged run is exported as it is, and an import refuses it.
            if stream == EVENTS and _read_type(body).type == FilesChanged.__struct_config__.tag:
                [event] = decode_events([body])
                assert isinstance(event, FilesChanged)
                for path, edit in event.change.files.items():
                    for version in filter(None, (edit.before, edit.after)):
                        paths_by_content.setdefault(version.content, set()).add(path)
    found: set[str] = set()
    for content in unpack_exported(contents):
        paths = paths_by_content.get(content.id, ())
        found.update(path for path in paths if secrets_in_file(path, content.data or b""))
    return sorted(found)


class Project(NamedTuple):
    """A project that imported runs move to."""

    name: str
    """What the journal calls it."""
    root: Path


def _moved_to_project(history: list[Event], project: Project) -> list[Event]:
    """Return the events of a run, and those that move it to the same places within this project."""
    state = fold(history)
    is_chat = state.created.project.startswith(CHAT)
    old = state.root.removeprefix(CHAT)
    if not os.path.isabs(old):  # A chat about a run.
        return history

    def moved(path: str) -> str:
        if PurePath(path).is_relative_to(old):
            return str(project.root / PurePath(path).relative_to(old))
        return path

    cwd = moved(state.created.cwd)
    if is_chat:
        return [msgspec.structs.replace(state.created, project=f"{CHAT}{project.root}", cwd=cwd), *history[1:]]
    moves: list[Event] = []
    if (state.created.project, old) != (project.name, str(project.root)):
        moves.append(RunMoved(state.updated_at, project.name, str(project.root), cwd))
    if state.source and moved(state.source) != state.source:
        moves.append(SourceMoved(state.updated_at, moved(state.source)))
    return history + moves


def _with_import_mark(stream: int, body: bytes, *, imported: bool) -> bytes:
    """Return a row with the code that it names, if any, marked as imported or not.

    Marked code runs only once a person has agreed. The mark concerns one journal, so an export leaves it out.
    """
    try:
        if stream != EVENTS or _read_type(body).type not in _NAME_CODE:
            return body
        [event] = decode_events([body])
    except msgspec.DecodeError:  # A damaged run is exported as it is, and an import refuses it.
        return body
    assert isinstance(event, RunCreated | CodeChosen)
    if event.code is None or event.code.imported == imported:
        return body
    return encode_event(msgspec.structs.replace(event, code=msgspec.structs.replace(event.code, imported=imported)))


def _as_write(line: ExportLine, version: int, owner: Owner, project: Project | None) -> Write:
    """Return the write that creates the line's run, in today's format, and releases it at once."""
    rows = [(stream, bytes(body)) for stream, body in line.rows or ()]
    if version < VERSION:
        rows = list(convert_rows(rows))
    rows = [(stream, _with_import_mark(stream, body, imported=True)) for stream, body in rows]
    history = decode_events([body for stream, body in rows if stream == EVENTS])
    if project:
        history = _moved_to_project(history, project)
        rows = [(EVENTS, encode_event(event)) for event in history] + [row for row in rows if row[0] != EVENTS]
    state = fold(history)
    write = Write(Lease(state.run_id, owner), rows, create=state.created, status=state.status, due=None, asking=False)
    write.expenses = list(state.expenses.values())
    if state.created.project.startswith(CHAT):
        write.release = b"" if line.summary == _NO_SUMMARY else bytes(line.summary)
    else:
        write.release, write.due, write.asking = summary_of(state)
    return write


def _commit(store: Store, writes: list[Write], tally: Tally) -> None:
    """Create the runs, and add to the tally what became of each."""
    refused = store.write(writes, sync=True, wait=True)
    tally.done += len(writes) - len(refused)
    for write in writes:
        created = write.create
        if not (isinstance(created, RunCreated) and created.run_id in refused):
            continue
        events_in_journal = store.count(created.run_id)
        events_in_file = sum(stream == EVENTS for stream, _ in write.rows)
        if events_in_journal >= events_in_file:
            tally.present += 1
        elif events_in_journal:
            tally.problems.append(f"{created.run_id} is left out: this journal has an older copy. Delete that first.")
        else:
            store.release_contents(created.run_id)
            tally.problems.append(f"{created.run_id} is left out: another run has its key {created.key!r}.")


@attrs.define
class _Counts:
    """Holds each export in a file to the count that closes it. Several exports may have been joined."""

    has_lost_lines: bool = False
    is_inside_export: bool = True
    _runs: int = 0

    def note_run(self) -> None:
        self.is_inside_export = True
        self._runs += 1

    def note_boundary(self, line: ExportLine) -> None:
        """Take note of a closing count, or of a header."""
        if self.is_inside_export and line.count != self._runs:
            self.has_lost_lines = True
        self.is_inside_export = line.count is None
        self._runs = 0


def import_runs(store: Store, owner: Owner, file: BinaryIO, project: Project | None = None) -> Tally:
    """Add the file's runs to the journal. Each arrives whole or not at all, and none is replaced.

    With a project, they all move to it. Raises `InvalidInput` if the file is no export, or a newer version's.
    """
    decode = msgspec.json.Decoder(ExportLine).decode
    try:
        version = decode(file.readline(1000).removeprefix(codecs.BOM_UTF8)).atomic_export
    except (msgspec.DecodeError, UnicodeError):
        version = None
    if version is None:
        raise InvalidInput('This is not what `atomic export` writes: UTF-8 that begins {"atomicExport":2}.')
    if version > VERSION:
        raise InvalidInput("A newer version of Atomic exported this, so upgrade Atomic.")
    tally = Tally()
    writes: dict[str, Write] = {}
    batch_bytes = 0
    counts = _Counts()
    for number, text in enumerate(file, 2):
        if not text.strip():
            continue
        try:
            line = decode(text)
            if line.rows is None:  # The end of an export, or the start of another that was joined to it.
                version = line.atomic_export or version
                if version > VERSION:
                    tally.problems.append(f"From line {number} on, it is a newer version's export, so upgrade Atomic.")
                    break
                counts.note_boundary(line)
                continue
            write = _as_write(line, version, owner, project)
            for _ in unpack_exported(line.contents):  # All are checked before any is stored.
                pass
        except Exception as error:
            tally.problems.append(f"Line {number} is damaged, and is left out: {error}.")
        else:
            keep_exported(store, write.lease.run_id, line.contents)  # First, so that no run is ever without its files.
            writes[write.lease.run_id] = write
        counts.note_run()
        batch_bytes += len(text)
        if batch_bytes > BATCH_BYTES:
            _commit(store, list(writes.values()), tally)
            writes = {}
            batch_bytes = 0
    _commit(store, list(writes.values()), tally)
    if counts.has_lost_lines or counts.is_inside_export:
        tally.problems.append("The file has lost lines, or was cut short. Export it again, and import that.")
    return tally
