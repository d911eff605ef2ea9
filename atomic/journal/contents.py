"""The contents of files in the journal. Each is stored once, and goes with the last run that uses it.

A content is compressed against a similar one where there is one, so the journal grows with the bytes that changed.
The functions that take a store block, so call them in a thread.
"""

import hashlib
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from atomic.journal.deltas import Unpacker, pack, unpack
from atomic.journal.store import PackedContent, Store
from atomic.values import limits


class NewContent(NamedTuple):
    """A content that a run wants kept."""

    id: str
    data: bytes | None
    """Its bytes, which may be left out if the journal has them already."""
    like: str | None = None
    """The id of a similar content, such as the same file's earlier version."""


def content_id(data: bytes) -> str:
    """Return the id of these bytes. It is the one that git gives them, so git can tell it for a file that it tracks."""
    digest = hashlib.sha1(b"blob %d\0" % len(data), usedforsecurity=False)
    digest.update(data)
    return digest.hexdigest()


def keep_contents(store: Store, run_id: str, contents: Collection[NewContent]) -> None:
    """Record that the run uses these contents, and store those that the journal lacks.

    The run also comes to use each `like`, which is what keeps it from being deleted meanwhile.
    A content over the stated size is not stored.
    """
    if not contents:
        return
    bases = {content.like for content in contents if content.like}
    lacking = store.use_contents(run_id, bases | {content.id for content in contents})
    new = {
        content.id: content
        for content in contents
        if content.id in lacking and content.data is not None and len(content.data) <= limits.STORED_FILE_BYTES
    }
    if new:
        stored_bases = store.packed_contents({content.like for content in new.values() if content.like} - lacking)
        store.add_contents(_pack_all(new.values(), Unpacker(stored_bases)))


def _pack_all(contents: Iterable[NewContent], known: Unpacker) -> list[PackedContent]:
    """Pack each content against its `like`, if that is `known` or is packed before it."""
    packed = []
    for content in sorted(contents, key=lambda content: content.like is not None):
        assert content.data is not None
        base = content.like if content.like and known.suits_as_base(content.like) else None
        row = PackedContent(content.id, base, pack(content.data, known.data(base) if base else None))
        known.add(row, content.data)
        packed.append(row)
    return packed


def read_contents(store: Store, ids: Collection[str]) -> dict[str, bytes]:
    """Return the bytes of these contents by their ids, leaving out those that are not stored."""
    stored = Unpacker(store.packed_contents(ids))
    return {content: stored.data(content) for content in ids if content in stored}


def export_contents(store: Store, run_id: str) -> list[PackedContent]:
    """Return the contents that a run uses, packed so that they need nothing of any other run."""
    used = store.contents_used_by(run_id)
    rows = {row.id: row for row in store.packed_contents(used)}
    stored = Unpacker(rows.values())
    own = set(used) & rows.keys()
    exported = []
    for content in sorted(own, key=lambda content: (stored.depth(content), content)):
        row = rows[content]
        if row.base and row.base not in own:
            row = PackedContent(content, None, pack(stored.data(content)))
        exported.append(row)
    return exported


def unpack_exported(exported: Collection[PackedContent]) -> Iterator[NewContent]:
    """Yield what `export_contents` packed, each after its base. Only the bases that are still needed stay in memory.

    Raises `ValueError` for a content that is not what its id says. Other runs will rely on the id, so an export is not
    taken at its word.
    """
    by_base: dict[str | None, list[PackedContent]] = {}
    for row in exported:
        by_base.setdefault(row.base or None, []).append(row)
    to_unpack: list[tuple[PackedContent, bytes | None]] = [(row, None) for row in by_base.pop(None, ())]
    while to_unpack:
        row, base = to_unpack.pop()
        data = unpack(row.body, base)
        if content_id(data) != row.id:
            raise ValueError(f"the file content {row.id} has been altered")
        yield NewContent(row.id, data, row.base)
        to_unpack += [(delta, data) for delta in by_base.pop(row.id, ())]
    for rows in by_base.values():
        raise ValueError(f"the file content {rows[0].id} lacks its base")


def keep_exported(store: Store, run_id: str, exported: Collection[PackedContent]) -> None:
    """Do as `keep_contents` does with an export's contents, a part at a time, since they may not all fit in memory."""
    part: list[NewContent] = []
    size = 0
    for content in unpack_exported(exported):
        part.append(content)
        size += len(content.data or b"")
        if size > limits.STORED_FILE_BYTES:
            keep_contents(store, run_id, part)
            part, size = [], 0
    keep_contents(store, run_id, part)
