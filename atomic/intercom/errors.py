"""Intercom's errors."""

from atomic.values.errors import AtomicError


class Undeliverable(AtomicError):
    """Nobody has the address, its mailbox is full, or the sender may not write to it."""

    code = "undeliverable"


class Unanswered(AtomicError):
    """A question was sent, and no reply came."""

    code = "unanswered"
