"""The notices that wait to be sent. Each is committed with the event that causes it, and deleted once it is sent."""

import msgspec


class QueuedNotice(msgspec.Struct, frozen=True):
    """What one notifier has yet to be told."""

    id: str
    project: str
    notifier: str
    """The id of an entry in the setting `notify`."""
    at: float
    body: bytes
    failures: int = 0


class Backlog(msgspec.Struct, frozen=True):
    """How many notices wait for one notifier."""

    notifier: str
    waiting: int
    due: int
    """Those that do not wait for a retry."""
    problem: str | None
    """Why one of them could not be sent, if that has happened."""
