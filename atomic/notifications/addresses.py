"""The address at which people reach the project's pages."""

import contextlib
import fcntl
import hashlib
import os
import socket
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from atomic.journal.store import Store
from atomic.values.errors import InvalidConfig
from atomic.values.settings import Settings, atomic_home


def public_url(settings: Settings) -> str | None:
    """Return `serve.publicUrl` without a final slash. Raises `InvalidConfig` if it is no address of a site."""
    url: str | None = settings.get("serve.publicUrl", str, None)
    if url is None:
        return None
    try:
        parts = urlsplit(url)
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        has_extras = parts.username or parts.query or parts.fragment or any(each.isspace() for each in url)
    except ValueError:
        is_usable = has_extras = False
    if has_extras or not is_usable:
        raise InvalidConfig("serve.publicUrl must be the address of a site, such as https://atomic.example.com.")
    return url.rstrip("/")


def _servers_folder(settings: Settings, store: Store) -> Path:
    """Return the folder that has a file for each server of this project and journal, which that server keeps locked."""
    name = hashlib.sha256(ascii((str(settings.project), store.location)).encode()).hexdigest()[:16]
    return atomic_home() / "serve" / name


@contextlib.contextmanager
def announcing(settings: Settings, store: Store, url: str) -> Iterator[None]:
    """Let this machine's other processes find the pages at this address, until the block or the process ends."""
    folder = _servers_folder(settings, store)
    folder.mkdir(0o700, parents=True, exist_ok=True)
    parts = urlsplit(url)
    if parts.hostname in ("0.0.0.0", "::"):
        url = f"{parts.scheme}://{socket.gethostname()}:{parts.port}"
    draft = folder / os.urandom(8).hex()
    with draft.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        print(url, file=file, flush=True)
        published = draft.rename(draft.with_suffix(".url"))
        try:
            yield
        finally:
            published.unlink(missing_ok=True)


def root_of_pages(settings: Settings, store: Store) -> str | None:
    """Return what links start with: the public address, or else a running server's, or else `None`."""
    if public := public_url(settings):
        return public
    for path in _servers_folder(settings, store).glob("*.url"):
        with contextlib.suppress(FileNotFoundError), path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return file.read().strip()
            path.unlink()  # Its server was killed.
    return None
