"""The contents of files in a SQL journal: the table `contents`, and `content_uses`, which says what runs use them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from atomic.journal.leases import Execute
from atomic.journal.sql_mail import placeholders
from atomic.journal.store import PackedContent

Select = Callable[..., list[Any]]
"""Takes a query and its values, and returns the rows."""

LOCK_CONTENTS = "insert into locks (id) values ('contents') on conflict (id) do update set id = excluded.id"
"""Waits for any other transaction that changes the contents."""
USE = (
    "insert into content_uses (run_id, content) values (?, ?)"
    " on conflict (run_id, content) do update set content = excluded.content"
)
ADD_IF_USED = (
    "insert into contents (id, base, body) select ?, null, ?"
    " where exists (select 1 from content_uses where content = ?) on conflict (id) do update set id = excluded.id"
)
"""This and `USE` update a row that exists, because a statement that matches no row fails a pipelined commit."""

_IDS_AT_ONCE = 500
_WITH_BASES = """
    with recursive chain(id, base) as (
        select id, base from contents where id in ({})
        union select contents.id, contents.base from contents join chain on contents.id = chain.base
    )
    select contents.id, contents.base, body from chain join contents on contents.id = chain.id
"""


def _in_batches(ids: Collection[str]) -> Iterator[list[str]]:
    """Yield the ids in lists that are short enough for one statement."""
    listed = sorted(ids)
    for start in range(0, len(listed), _IDS_AT_ONCE):
        yield listed[start : start + _IDS_AT_ONCE]


def _select_for(select: Select, query: str, ids: Collection[str]) -> Iterator[Any]:
    """Yield the rows of a query whose `{}` stands for a list of the ids."""
    for some in _in_batches(ids):
        yield from select(query.format(placeholders(some)), *some)


def packed_with_bases(select: Select, ids: Collection[str]) -> list[PackedContent]:
    """Return those of the contents that are stored, and all the bases that they need."""
    return [PackedContent(*row) for row in _select_for(select, _WITH_BASES, ids)]


class ContentTransaction:
    """Changes the contents in the open transaction. Such transactions take turns, so none sees a content half gone."""

    def __init__(self, execute: Execute) -> None:
        self._execute = execute
        execute(LOCK_CONTENTS, ())

    def _select(self, query: str, *values: object) -> list[Any]:
        rows: list[Any] = self._execute(query, values).fetchall()
        return rows

    def _ids(self, query: str, ids: Collection[str]) -> set[str]:
        return {content for (content,) in _select_for(self._select, query, ids)}

    def use(self, run_id: str, ids: Collection[str]) -> set[str]:
        """Record that the run uses the contents, and return those that are not stored."""
        for some in _in_batches(ids):
            rows = ", ".join(["(?, ?)"] * len(some))
            values = [value for content in some for value in (run_id, content)]
            self._execute(f"insert into content_uses (run_id, content) values {rows} on conflict do nothing", values)
        return set(ids) - self._ids("select id from contents where id in ({})", ids)

    def add(self, contents: Sequence[PackedContent]) -> None:
        """Store those of the contents that are new."""
        for row in contents:
            self._execute("insert into contents (id, base, body) values (?, ?, ?) on conflict do nothing", row)

    def release(self, run_id: str) -> None:
        """End the run's uses, and delete the contents that no other run uses."""
        from atomic.journal.deltas import Unpacker, pack

        released = self._select("delete from content_uses where run_id = ? returning content", run_id)
        ids = {content for (content,) in released}
        unused = ids - self._ids("select distinct content from content_uses where content in ({})", ids)
        losing_their_base = self._ids("select id from contents where base in ({})", unused) - unused
        for content in losing_their_base:
            data = Unpacker(packed_with_bases(self._select, [content])).data(content)
            self._execute("update contents set base = null, body = ? where id = ?", [pack(data), content])
        for some in _in_batches(unused):
            self._execute(f"delete from contents where id in ({placeholders(some)})", some)
