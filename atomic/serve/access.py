"""Who may connect to the endpoint, and what each token allows."""

import contextlib
import hmac
import os
import secrets
import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Literal, get_args

import attrs

from atomic.control.table import Operation
from atomic.values.errors import AtomicError, InvalidConfig
from atomic.values.secrets import remember_key
from atomic.values.settings import atomic_home

Scope = Literal["full", "intercom", "read"]
SUBPROTOCOL = "atomic"
BEARER = "bearer."
"""A browser cannot set a header, so it offers the subprotocols `atomic` and `bearer.TOKEN`."""


class Forbidden(AtomicError):
    """The endpoint refused the connection, or the token does not allow the method."""

    code = "forbidden"


@attrs.frozen
class Access:
    """What a client's token allows."""

    scope: Scope
    holder: str | None
    """Tells one limited token from another. The full token has none."""


@attrs.frozen
class Refusal:
    """The HTTP response to a handshake that is not admitted."""

    status: int
    advice: str


def token_file() -> Path:
    """Return the path of the full token. It is in Atomic's own folder, which no agent can read."""
    return atomic_home() / "serve/token"


def stored_token() -> str:
    """Return the full token, and make one if there is none.

    It outlasts the server, so that clients can reconnect. Deleting its file revokes every token.
    """
    path = token_file()
    try:
        if not path.exists():
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
                print(secrets.token_urlsafe(32), file=draft, flush=True)
                os.fsync(draft.fileno())
                with contextlib.suppress(FileExistsError):  # Another server has just made one.
                    os.link(draft.name, path)  # Another server sees the whole token or none.
        token = path.read_text("utf-8-sig").strip()
        mode = path.stat().st_mode
    except (OSError, UnicodeError) as error:
        raise InvalidConfig(f"Cannot use the token file {path}: {error}") from None
    if mode & 0o077 or len(token) < 32:
        problem = "is open to other users" if mode & 0o077 else "holds fewer than 32 characters"
        raise InvalidConfig(f"The token file {path} {problem}. Delete it, and a new token is made.")
    remember_key(token)
    return token


def token_for(token: str, scope: Scope, holder: str | None = None) -> str:
    """Return a token for `scope`, made from the full one, which it does not reveal. By default its holder is new."""
    if scope == "full":
        return token
    claim = f"{scope}-{holder or secrets.token_hex(8)}"
    return f"{claim}-{hmac.digest(token.encode(), claim.encode(), 'sha256').hex()}"


def access_of(token: str, offered: bytes) -> Access | None:
    """Return what an offered token allows, or `None` unless it is the full token or was made from that."""
    holder = offered.decode("latin-1").partition("-")[2].partition("-")[0]  # It has the form SCOPE-HOLDER-DIGEST.
    for scope in get_args(Scope):
        if hmac.compare_digest(offered, token_for(token, scope, holder).encode()):
            return Access(scope, None if scope == "full" else holder)
    return None


def admit(
    token: str, origins: Collection[str], headers: Iterable[tuple[bytes, bytes]], subprotocols: Iterable[str]
) -> Access | Refusal:
    """Return what the token in a handshake allows, or the response that refuses the handshake."""
    offered = [each.removeprefix(BEARER).encode() for each in subprotocols if each.startswith(BEARER)]
    allowed_origins = {origin.lower().rstrip("/").encode() for origin in origins}
    for name, value in headers:
        if name == b"origin" and value.lower() not in allowed_origins:
            return Refusal(403, "Web pages may not connect. List this one with: atomic serve --origin URL")
        if name == b"authorization" and value[:7].lower() == b"bearer ":
            offered.append(value[7:].strip())
    if offered and (access := access_of(token, offered[0])):  # A handshake gets one guess.
        return access
    return Refusal(401, "Send the token that `atomic serve` gave, as `Authorization: Bearer TOKEN`.")


def allows(scope: Scope, operation: Operation) -> bool:
    """Return whether a token with this scope may call the operation."""
    if scope != "read":
        return scope == "full"
    # A `workflow` argument may name a file, and even describing that file runs its code.
    takes_workflow = any(each.name == "workflow" for each in operation.parameters)
    return not operation.mutates and not takes_workflow
