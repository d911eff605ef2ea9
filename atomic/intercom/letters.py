"""What a message may be, and how it looks to a program."""

import hashlib
import os
import re
import time
from collections.abc import Sequence

from atomic.journal.events import Attachment, Posted
from atomic.values import limits
from atomic.values.checking import check
from atomic.values.errors import AtomicError, InvalidInput
from atomic.values.records import Json, dump
from atomic.values.secrets import hide_keys

ASK_TIMEOUT = 600.0
ATOMIC = "atomic:notice"
"""The sender of notices that a message did not arrive."""
_RESERVED = ("user", "agent", "program", "supervisor")


class Undeliverable(AtomicError):
    """Nobody has the address, its mailbox is full, or the sender may not write to it."""

    code = "undeliverable"


class Unanswered(AtomicError):
    """A question was sent, and no reply came."""

    code = "unanswered"


def checked_name(name: str) -> str:
    """Without a colon, no session can pass for a person or a stage."""
    if not re.fullmatch(r"\w[\w.-]{0,127}", name, re.ASCII) or name.lower() in _RESERVED:
        raise InvalidInput(
            f"A session cannot be named {name[:200]!r}. Use up to 128 letters, digits, dots, hyphens and "
            f"underscores, and none of: {', '.join(_RESERVED)}."
        )
    return name


def compose(
    sender: str, to: str, message: str, attachments: Sequence[Attachment] | None = None, message_id: str | None = None
) -> Posted:
    files = tuple(check(attachments, list[Attachment], "attachments")) if attachments else ()
    if not (message.strip() or files):
        raise InvalidInput("The message is empty.")
    if (size := len(dump([message, files]))) > limits.MESSAGE_BYTES:
        raise InvalidInput(
            f"A message may have {limits.MESSAGE_BYTES // 1024} KiB, and this has {size // 1024}. Send a file's path."
        )
    if message_id is not None and not re.fullmatch(r"[!-~]{1,128}", message_id):
        raise InvalidInput("A message's id takes 1 to 128 ASCII characters, and no space.")
    safe = tuple(Attachment(name=each["name"], content=hide_keys(each["content"])) for each in files) if files else ()
    return Posted(time.time(), message_id or _new_id(), sender, to.strip(), hide_keys(message), safe)


def _new_id() -> str:
    """In order of time, so that a commit adds to one page of the index of ids, and not to one for each message."""
    return f"{time.time_ns() // 1000:x}{os.urandom(3).hex()}"


def derived_id(*parts: str) -> str:
    return hashlib.blake2b(dump(parts), digest_size=8).hexdigest()


def as_message(letter: Posted) -> Json:
    more = {"attachments": letter.attachments, "replyTo": letter.reply_to, "expectsReply": letter.until is not None}
    data = {"id": letter.id, "from": letter.sender, "to": letter.to, "message": letter.message}
    return data | {"sentAt": round(letter.at * 1000)} | {name: value for name, value in more.items() if value}
