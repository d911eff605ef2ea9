"""Finds the secrets in files that a run has changed.

The journal keeps such files exactly, since undo and resume need their bytes. Whatever shows or sends them asks here
first. These functions block.
"""

import os
import re
from pathlib import Path

from atomic.sandbox.env_files import find_env_files, remember_env_file, remember_env_text
from atomic.values.secrets import is_distinctive, likely_secrets
from atomic.workspace.repository import Repository

_CREDENTIALS_FILE = re.compile(
    r"id_(rsa|dsa|ecdsa|ed25519)|\.netrc|\.pgpass|\.git-credentials|.+\.(p12|pfx|jks|keystore)"
)
_ENV_FILE = re.compile(r"\.env(\.(?!example$|sample$|template$|dist$).+)?")
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----([A-Za-z0-9+/=\s\\\"',:-]{0,16384}?)-----END ")
_KEY_LINE = re.compile(r"[A-Za-z0-9+/=]{16,}")


def is_named_like_secrets(path: str) -> bool:
    """Return whether files with this name usually hold secrets."""
    name = os.path.basename(path)
    return bool(_CREDENTIALS_FILE.fullmatch(name) or _ENV_FILE.fullmatch(name))


def remember_secrets_around(folder: Path) -> None:
    """Remember the secrets in the `.env` files of a checkout and of its main one, from which an agent may copy them."""
    if repository := Repository.around(folder):
        for root in {repository.root, repository.main_checkout or repository.root}:
            for file in find_env_files(root):
                remember_env_file(file)


def secrets_in_file(path: str, data: bytes) -> set[str]:
    """Return the texts to hide wherever a part of this file is shown. A secret of several lines gives each of them."""
    name = os.path.basename(path)
    text = data.decode(errors="replace")
    remember_env_text(name, text)
    found = likely_secrets(text)
    for key in _PRIVATE_KEY.finditer(text):
        found.update(_KEY_LINE.findall(key[1]))
    if _CREDENTIALS_FILE.fullmatch(name):
        found.update(line.strip() for line in text.split("\n") if is_distinctive(line.strip()))
    return found
