"""Moves runs between journals as JSON Lines: a header, a line for each run, and a count that shows the file is whole.

These functions block.
"""

import codecs
import os
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import BinaryIO

import attrs
import msgspec

from atomic.control.host import summary_of
from atomic.journal.encoding import decode_events, encode_event
from atomic.journal.events import Event, RunChanged, RunCreated
from atomic.journal.migrations import convert_rows
from atomic.journal.schema import VERSION
from atomic.journal.state import fold
from atomic.journal.store import CHAT, EVENTS, Lease, Listing, Owner, Store, Write
from atomic.values.errors import InvalidInput
from atomic.values.records import dump

PAGE = 500
BATCH_BYTES = 1 << 20
_NO_SUMMARY = msgspec.Raw(b"null")


class Line(msgspec.Struct, omit_defaults=True, rename="camel"):
    atomic_export: int | None = None
    rows: list[tuple[int, msgspec.Raw]] | None = None
    summary: msgspec.Raw = _NO_SUMMARY
    """A chat's. A run's is made afresh."""
    count: int | None = None


@attrs.define
class Tally:
    done: int = 0
    present: int = 0
    """Those that the journal had already."""
    problems: list[str] = attrs.Factory(list)


def every(store: Store, project: str | None) -> Iterator[Listing]:
    after = 0
    while page := store.scan(project, after, PAGE):
        yield from page
        after = page[-1].row


def export_runs(store: Store, listings: Iterable[Listing], file: BinaryIO) -> Tally:
    tally = Tally()
    file.write(dump(Line(atomic_export=VERSION)) + b"\n")
    for listing in listings:
        if listing.owner:  # It would go on in both journals.
            tally.problems.append(f"{listing.run_id} is left out: process {listing.owner.pid} has it. Quit it first.")
        elif rows := store.read_all(listing.run_id):
            summary = listing.summary if listing.project.startswith(CHAT) else None
            line = Line(
                rows=[(stream, msgspec.Raw(body)) for stream, body in rows],
                summary=msgspec.Raw(summary) if summary else _NO_SUMMARY,
            )
            file.write(dump(line) + b"\n")
            tally.done += 1
    file.write(dump(Line(count=tally.done)) + b"\n")
    return tally


def _rehomed(history: list[Event], project: str) -> list[Event]:
    """As if the run had started in this project, with its folder and file at the same places within it."""
    created = fold(history).created
    is_chat = created.project.startswith(CHAT)
    old = created.project.removeprefix(CHAT)
    if not os.path.isabs(old):  # A chat about a run.
        return history

    def moved(path: str) -> str:
        return str(project / PurePath(path).relative_to(old)) if PurePath(path).is_relative_to(old) else path

    source = created.source and moved(created.source)
    first = attrs.evolve(created, project=CHAT * is_chat + project, cwd=moved(created.cwd), source=source)
    return [first, *(attrs.evolve(e, moved_to=None) if isinstance(e, RunChanged) else e for e in history[1:])]


def _as_write(line: Line, version: int, owner: Owner, project: str | None) -> Write:
    rows = [(stream, bytes(body)) for stream, body in line.rows or ()]
    if version < VERSION:
        rows = list(convert_rows(rows))
    history = decode_events([body for stream, body in rows if stream == EVENTS])
    if project:
        history = _rehomed(history, project)
        rows = [(EVENTS, encode_event(event)) for event in history] + [row for row in rows if row[0] != EVENTS]
    state = fold(history)
    is_chat = state.created.project.startswith(CHAT)
    chat_summary = b"" if line.summary == _NO_SUMMARY else bytes(line.summary)
    summary, due, asking = (chat_summary, None, False) if is_chat else summary_of(state)
    return Write(Lease(state.run_id, owner), rows, state.created, state.status, release=summary, due=due, asking=asking)


def _commit(store: Store, writes: list[Write], tally: Tally) -> None:
    refused = store.write(writes, sync=True, wait=True)
    tally.done += len(writes) - len(refused)
    for write in writes:
        created = write.create
        if not (isinstance(created, RunCreated) and created.run_id in refused):
            continue
        here, theirs = store.count(created.run_id), sum(stream == EVENTS for stream, _ in write.rows)
        if here >= theirs:
            tally.present += 1
        elif here:
            tally.problems.append(f"{created.run_id} is left out: this journal has an older copy. Delete that first.")
        else:
            tally.problems.append(f"{created.run_id} is left out: another run has its key {created.key!r}.")


def import_runs(store: Store, owner: Owner, file: BinaryIO, project: str | None = None) -> Tally:
    """Each run arrives whole or not at all, and none is replaced. With a project, they all move to it."""
    decode = msgspec.json.Decoder(Line).decode
    try:
        version = decode(file.readline(1000).removeprefix(codecs.BOM_UTF8)).atomic_export
    except (msgspec.DecodeError, UnicodeError):
        version = None
    if version is None:
        raise InvalidInput('This is not what `atomic export` writes: UTF-8 that begins {"atomicExport":2}.')
    if version > VERSION:
        raise InvalidInput("A newer version of Atomic exported this, so upgrade Atomic.")
    tally, writes, size, seen, whole = Tally(), dict[str, Write](), 0, 0, False
    for number, text in enumerate(file, 2):
        if not text.strip():
            continue
        try:
            line = decode(text)
            if line.rows is None:  # The end of an export, or the start of another that was joined to it.
                whole, seen = line.count == seen, 0
                version = line.atomic_export or version
                continue
            write = _as_write(line, version, owner, project)
            writes[write.lease.run_id] = write
        except Exception as error:
            tally.problems.append(f"Line {number} is damaged, and is left out: {error}.")
        whole, seen = False, seen + 1
        if (size := size + len(text)) > BATCH_BYTES:
            _commit(store, list(writes.values()), tally)
            writes, size = {}, 0
    _commit(store, list(writes.values()), tally)
    if not whole:
        tally.problems.append("The file has lost lines, or was cut short. Export it again, and import that.")
    return tally
