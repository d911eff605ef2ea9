"""Keeps secrets out of pages and reports, which other people read.

It masks more than `hide_keys`, since nobody writes a page back. It masks less than `error_text`, because a reviewer
must be able to read `token = get_token()`.
"""

import contextlib
import os
import re
from pathlib import Path

from atomic.models.keys import stored_keys
from atomic.sandbox.credentials import remember_configured_secrets
from atomic.sandbox.env_files import find_env_files, remember_env_file
from atomic.values.errors import InvalidConfig
from atomic.values.secrets import MARK, hide_keys, likely_secrets, remember_key, remember_variables

_SHORTEST = 8
_SHORTEST_CUT = 100
"""No view cuts a line shorter than this, so an earlier ellipsis is the writer's own."""
_LONG_WORD = re.compile(r"[\w+/=-]{20}")
"""Every token that `likely_secrets` knows by its shape has such a run of characters, and most texts have none."""
_PRIVATE_KEY = re.compile(r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:(?!-----).){0,16384}")
_LINE_OF_KEY = re.compile(r"[A-Za-z0-9/=][A-Za-z0-9+/=]{15,}")
_NAME = r"(?:api[_-]?key|access[_-]?key|token|secret|password|passwd)[\"']? ?[=:] ?"
_WORD_WITH_DIGIT = r"(?=[\w.~+/=@!-]{0,256}\d)[\w.~+/=@!-]{8,}+(?![(\[])"
_ENDS_IN_NAME = re.compile(rf"(?i){_NAME}$")
_HINT = re.compile("key|token|secret|passw|bearer|basic|://|/answer/")
"""Text without one of these is spared the slow search that follows."""
_AFTER_A_HINT = re.compile(
    rf"(?i)(?P<hint>{_NAME}[\"']?|bearer |authorization: basic ){_WORD_WITH_DIGIT}"
    r"|(?P<quote>password[\"']? ?[=:] ?[\"'])[\w.~+/=@!#%&*-]{6,}+(?=[\"'])"
    r"|(?P<user>://[^/\s:@]{0,256}:)[^/\s@${(\"']{1,256}(?=@)"
    r"|(?P<link>/answer/)[\w.-]{60,}"
)


def masked(text: str) -> str:
    """Return text without the secrets that this process knows, and without what looks like one."""
    if len(text) < _SHORTEST:
        return text
    if "PRIVATE KEY" in text:
        text = _PRIVATE_KEY.sub(lambda key: _LINE_OF_KEY.sub(MARK, key[0]), text)
    text = hide_keys(text)
    if _LONG_WORD.search(text):
        text = hide_keys(text, also=likely_secrets(text))
    if _HINT.search(text.lower()):
        text = _AFTER_A_HINT.sub(lambda found: found[found.lastgroup or 0] + MARK, text)
    return text


def masked_field(name: str, value: object) -> object:
    """Return the value of a record's field, or a mark if it is text and the field is named like a secret."""
    return MARK if value and isinstance(value, str) and _ENDS_IN_NAME.search(f"{name}=") else value


def without_cut_word(line: str) -> str:
    """Return a line that may have been cut short, without the word that was cut. That may be the start of a secret."""
    start, cut, rest = line.rpartition("…")
    return f"{start.rpartition(' ')[0]} …{rest}" if cut and len(start) > _SHORTEST_CUT else line


def remember_secrets(project: Path) -> None:
    """Learn the secrets that a run's own process knew: of the environment, the logins and `.env` files. It blocks."""
    remember_variables(os.environ)
    remember_configured_secrets(project)
    for file in find_env_files(project):
        remember_env_file(file)
    with contextlib.suppress(InvalidConfig):  # Then no run has had its keys either.
        for key in stored_keys().values():
            remember_key(key)
