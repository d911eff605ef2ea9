"""The statements for the table of notices."""

from atomic.journal.leases import Statement
from atomic.journal.outbox import QueuedNotice

_COLUMNS = "id, project, notifier, at, body, failures"

BACKLOG = (
    "select notifier, count(*), count(case when due <= ? then 1 end), max(problem)"
    " from notices where project = ? group by notifier"
)
POSTPONE = "update notices set failures = failures + 1, owner = null, due = ?, problem = ? where id = ?"


def adding(notice: QueuedNotice) -> Statement:
    """Return the statement that adds a notice, which is due at once."""
    insert = (
        f"insert into notices ({_COLUMNS}, due) values (?, ?, ?, ?, ?, 0, 0) on conflict (id) do update set due = 0"
    )
    return insert, (notice.id, notice.project, notice.notifier, notice.at, notice.body)


def claiming(skip_locked: str) -> str:
    """Return the statement that claims notices. It takes the owner, project, notifier, time, and owner again."""
    return (
        "update notices set owner = ? where id in (select id from notices where project = ? and notifier = ?"
        f" and due <= ? and (owner is null or owner = ? or owner not in (select id from owners)){skip_locked})"
        f" returning {_COLUMNS}"
    )
