"""What a message and a session's name may be, and how a message looks to a program."""

import hashlib
import random
import re
from collections.abc import Sequence
from typing import Literal

import attrs

from atomic.journal.events import Attachment, Posted
from atomic.values import limits
from atomic.values.checking import check
from atomic.values.errors import InvalidInput
from atomic.values.records import Json, dump
from atomic.values.secrets import hide_keys

ASK_TIMEOUT = 600.0
"""Seconds for which a question waits for its reply, by default."""
NOTICE_SENDER = "atomic:notice"
"""The sender of notices that a message did not arrive."""
GROUP_PREFIX = "group:"
_RESERVED_NAMES = ("user", "agent", "program", "supervisor")
_RANDOM = random.Random()
"""A workflow's `random.seed` does not reach it, and unlike `os.urandom` it needs no system call."""


@attrs.frozen
class Sent:
    """A message is on disk. Only `delivered` says that it is in a stage's conversation, or that a step has it."""

    id: str
    to: str
    status: Literal["sent", "queued", "delivered", "undeliverable"]
    message: str
    delivery_states: tuple[Json, ...] = ()
    warning: Literal["notInKnownSet"] | None = None


def checked_name(name: str) -> str:
    """Return the name if a session may have it. It has no colon, so no session can pass for a person or a stage."""
    if not re.fullmatch(r"\w[\w.-]{0,127}", name, re.ASCII) or name.lower() in _RESERVED_NAMES:
        raise InvalidInput(
            f"A session cannot be named {name[:200]!r}. Use up to 128 letters, digits, dots, hyphens and "
            f"underscores, and none of: {', '.join(_RESERVED_NAMES)}."
        )
    return name


def checked_text(text: str, what: str) -> str:
    """Return the text if it is valid Unicode. A store would refuse any other, and with it a whole commit."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InvalidInput(f"The {what} {text[:200]!r} is not valid Unicode.") from None
    return text


def compose(
    now: float,
    sender: str,
    to: str,
    text: str,
    attachments: Sequence[Attachment] | None = None,
    message_id: str | None = None,
) -> Posted:
    """Return a message that is ready to send, with any API key hidden. Raises `InvalidInput` if it breaks a limit."""
    check(text, str, "The message")
    files: list[Attachment] = []
    if attachments:
        files = check(attachments, list[Attachment], "attachments")
    if not text.strip() and not files:
        raise InvalidInput("The message is empty.")
    size = len(dump([text, files]))
    if size > limits.MESSAGE_BYTES:
        raise InvalidInput(
            f"A message may have {limits.MESSAGE_BYTES // 1024} KiB, and this has {size // 1024}. Send a file's path."
        )
    if message_id is not None and not re.fullmatch(r"[!-~]{1,128}", message_id):
        raise InvalidInput("A message's id takes 1 to 128 ASCII characters, and no space.")
    return Posted(
        at=now,
        id=message_id or _new_id(now),
        sender=sender,
        to=checked_text(to.strip(), "address"),
        message=_as_stored(text),
        attachments=tuple(Attachment(name=each["name"], content=_as_stored(each["content"])) for each in files),
    )


def _as_stored(text: str) -> str:
    """Return the text as the journal will have it, so that a reader in this process gets what any other would."""
    return hide_keys(text.encode(errors="replace").decode())


def _new_id(now: float) -> str:
    """Return an id that sorts by time, so that a commit's messages all go to one page of the index of ids."""
    return f"{int(now * 1000):x}{_RANDOM.getrandbits(48):012x}"


def derived_id(*parts: str) -> str:
    """Return an id that is the same whenever the parts are."""
    return hashlib.blake2b(dump(parts), digest_size=8).hexdigest()


def reply_id(question: Posted) -> str:
    """Return the id of the question's reply. There is only one, so a reply that is sent again is a repeat."""
    return f"re:{question.id}"


def as_json(message: Posted) -> Json:
    """Return the message as programs and agents are shown it."""
    data: dict[str, Json] = {
        "id": message.id,
        "from": message.sender,
        "to": message.to,
        "message": message.message,
        "sentAt": round(message.at * 1000),
    }
    if message.attachments:
        data["attachments"] = message.attachments
    if message.reply_to:
        data["replyTo"] = message.reply_to
    if message.until is not None:
        data["expectsReply"] = True
    return data
