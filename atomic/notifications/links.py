"""Links that answer one question. Whoever has one needs no token, so each is signed."""

import hmac
import secrets

import attrs

from atomic.journal.store import Store
from atomic.values.errors import AtomicError

ANSWER_PATH = "/answer/"
_SIGNATURE_DIGITS = 32


class DeadLink(AtomicError):
    """A link to a question answers nothing."""

    code = "dead_link"


@attrs.frozen
class QuestionLink:
    """What a link lets its holder answer, and until when."""

    run_id: str
    gate: str
    """The digits of the gate's id."""
    attempt: int
    """A gate that has closed may open again after a resume. The old link is not good for that."""
    expires_at: int

    def signed(self, key: bytes) -> str:
        """Return the text that follows `ANSWER_PATH` in the link."""
        claim = f"{self.run_id}.{self.gate}.{self.attempt}.{self.expires_at}"
        return f"{claim}.{_signature(claim, key)}"

    @classmethod
    def read(cls, text: str, key: bytes, now: float) -> "QuestionLink":
        """Return the link that `signed` gave this text for. Raises `DeadLink` if it was altered, or has expired."""
        claim, _, signature = text.rpartition(".")
        if not (text.isascii() and hmac.compare_digest(signature, _signature(claim, key))):
            raise DeadLink("This link is incomplete, or has been altered.")
        run_id, gate, attempt, expires_at = claim.rsplit(".", 3)
        if now >= int(expires_at):
            raise DeadLink("This link has expired. If the question is still open, `atomic status` shows it.")
        return cls(run_id, gate, int(attempt), int(expires_at))


def _signature(claim: str, key: bytes) -> str:
    return hmac.digest(key, claim.encode(), "sha256").hex()[:_SIGNATURE_DIGITS]


def signing_key(store: Store, project: str) -> bytes:
    """Return the key of a project's links, and make one if it has none. It blocks.

    The journal keeps it, since a worker on one machine may sign what a server on another checks. It belongs to no run,
    so no export has it. It is stored as a schedule, under a name that no project can have.
    """
    scope = f"links:{project}"
    if not store.schedules(scope):
        store.swap_schedule(scope, "key", None, secrets.token_hex(32).encode())  # Another process may be first.
    return store.schedules(scope)[0]
