"""Recognises secrets, and keeps them out of text that is stored or sent to a model.

`hide_keys` replaces only exact values that this process has come across, so it is safe on source files. `error_text`
and `short_text` also replace whatever has the shape of a secret, which suits only text that nobody writes back.
"""

import functools
import json
import os
import re
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

from atomic.values import limits

PROVIDER_KEY_VARIABLES = ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY", "OPENROUTER_API_KEY")
MARK = "[redacted]"

_SHORTEST = 8  # Hiding a shorter value, such as a local server's "none", would mangle ordinary text.
_SHORTEST_LINE = 16

# What people give a server that checks no key: a word or two, a short number, or an example from its manual.
_WORD = r"(?:[A-Z]?[a-z]{1,12}|[A-Z]{1,12})"
_PLACEHOLDER = (
    rf"{_WORD}(?:[-_ ]{_WORD})?|[\d.]{{1,15}}|(?:sk-)?no-key-(?:required|needed)|your[-_]api[-_]key(?:[-_]here)?"
)

_PASSWORD_NAME = r"PASSWORD|PASSWD|PASSPHRASE|SSHPASS|_PWD$|(?:^|_)(?:PASS|PW)(?:_|$)"
_SECRET_NAME = (
    rf"{_PASSWORD_NAME}|(?:TOKEN|SECRET|CREDENTIAL|APIKEY|ACCESSKEY|PRIVATEKEY)S?\d*(?:_|$)"
    r"|(?:^|_)(?:KEYS?|AUTH|AUTHORIZATION|PAT|JWT|CREDS|COOKIE|WEBHOOK)\d*(?:_|$)|^(?:OP|BW)_SESSION"
    r"|^OTEL_\w+_HEADERS$"
)
# These have a secret's word in their name, and say only where it is, what it is called or how it is used.
_ORDINARY_NAME = (
    r"(?<!WEBHOOK)_(?:FILE|PATH|DIR|HOME|URL|URI|HOST|PORT|ENDPOINT|NAME|USER|USERNAME|TYPE|MODE|METHOD|PROVIDER|HELPER"
    r"|BACKEND|REGION|LIMIT|TTL|TIMEOUT)$|(?:^|_)(?:MAX|MIN|NUM)_.*TOKENS$|(?:PUBLIC|CACHE|PROJECT)_KEY"
    r"|^GIT_CONFIG_KEY_\d+$"
)
_SWITCH = r"(?i)|true|false|yes|no|on|off|0|1"

_REFERENCE = r"\$[{(].*|\$[A-Z0-9_]+\W*"  # To a variable or a command, which a shell will fill in.

_ISSUED_TOKEN = (
    r"\b(?:sk-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|AKIA|AIza|hvs\.|pypi-AgE)[\w-]{16,}"
    r"|\b(?:hf|npm)_[A-Za-z0-9]{30,}|(?<![\w-])eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]+"
)
# Each has a group `secret`, and its whole match is enough context to tell that secret from an ordinary word.
_SECRETS_IN_A_VALUE = (
    r"://[^/\s:@]{0,256}:(?P<secret>[^/\s]{1,4096})@",
    r"https?://(?P<secret>[\w.~%+=-]{16,4096}):?@",
    r"(?i)(?:password|passwd|;\s?pwd|token|secret|(?:api|account|access)[_-]?key|[?&]sig)=(?P<secret>[^\s\"'&;]+)",
    r"(?i)(?:\bbearer|authorization[\"']?[:=]\s?[\"']?(?:basic|token))\s+(?P<secret>[\w.~+/=-]{8,})",
    r"(?s)(?P<secret>-----BEGIN [A-Z ]*PRIVATE KEY.*)",
    r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/(?P<secret>[\w/-]+)",
    rf"(?<![/-])(?P<secret>{_ISSUED_TOKEN})",
)
_SECRETS_IN_A_FILE = (
    rf"(?<![/-])(?P<secret>{_ISSUED_TOKEN})",
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?s:.){0,200}?(?P<secret>[A-Za-z0-9+/]{40,})",
    r"://[^/\s:@]{0,256}:(?P<secret>[\w.~%+=!-]{12,256})@",
    r"hooks\.slack\.com/services/(?P<secret>[\w/-]{20,})",
    r"(?i)(?:password|passwd|secret|token|(?:api|access|secret)[_-]?key)[\"']?\s?[=:]\s?"
    r"[\"'](?P<secret>[a-z0-9+/=]{20,})[\"']",
)
_SECRET_SHAPES = (
    r"(?i)(\bbearer\s+)[\w.~+/=-]{8,}",
    r"(://[^/\s:@]{0,256}:)[^/\s@]{1,256}(?=@)",
    r"(?i)((?:api[_-]?key|token|secret|password|passwd)[\"']?\s?[=:]\s?[\"']?)[^\s\"'&,;]{8,}",
    rf"()(?:{_ISSUED_TOKEN})",
    r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)[\w\s+/=\\]+",
)

_masks: dict[str, str] = {}
"""Each text to hide, and what to show in its place. It lasts as long as the process, and only grows."""


def is_distinctive(value: str) -> bool:
    """Return whether a value can be hidden wherever it appears, without blanking ordinary words out of source files."""
    return len(value) >= _SHORTEST and not re.fullmatch(_PLACEHOLDER, value)


def remember_key(key: str) -> None:
    """Have `hide_keys` remove a secret from now on, unless it is a placeholder such as `no-key-required`."""
    if key in _masks or not is_distinctive(key):
        return
    _masks[key] = _masks[json.dumps(key)[1:-1]] = MARK
    # The file tools show a line at a time, and a search shows only some of a private key's lines.
    for line in map(str.strip, key.splitlines()):
        if len(line) >= _SHORTEST_LINE and not line.startswith("-----"):
            _masks[line] = MARK


def remember_in_context(before: str, secret: str, after: str = "") -> None:
    """Remember a password. One that is an ordinary word is hidden only where it stands between these two texts."""
    if is_distinctive(secret):
        remember_key(secret)
    else:
        _masks[before + secret + after] = before + MARK + after


def remember_secrets_in(text: str) -> None:
    """Remember the passwords and tokens inside a longer value, such as a URL or a header."""
    for found in _secrets_in(text):
        start, end = found.span("secret")
        remember_in_context(text[found.start() : start], found["secret"], text[end : found.end()])
        remember_key(unquote(found["secret"]))


def remember_variables(variables: Mapping[str, str]) -> None:
    """Remember the secrets among some environment variables or headers."""
    for name, value in variables.items():
        remember_variable(name, value, f"{name}=")


@functools.lru_cache(maxsize=4096)
def remember_variable(name: str, value: str, written_before: str) -> None:
    """Remember a variable's value if it is secret. A password that is a plain word is hidden after `written_before`."""
    remember_secrets_in(value)
    if not has_secret_name(name, value):
        return
    if re.search(_PASSWORD_NAME, name.upper()):
        remember_in_context(written_before, value.strip())
    else:
        remember_key(value.strip())


def _secrets_in(text: str) -> list[re.Match[str]]:
    found = [match for pattern in _SECRETS_IN_A_VALUE for match in re.finditer(pattern, text)]
    return [match for match in found if not re.fullmatch(_REFERENCE, match["secret"])]


@functools.lru_cache(maxsize=4096)
def has_secret_name(name: str, value: str) -> bool:
    """Return whether a variable's name marks its whole value as a secret. A switch or a file's path is none."""
    name = name.upper().replace("-", "_")
    if not re.search(_SECRET_NAME, name) or re.search(_ORDINARY_NAME, name) or re.fullmatch(_SWITCH, value):
        return False
    return not (os.path.isabs(value) and os.path.exists(value))


@functools.lru_cache(maxsize=4096)
def looks_secret(name: str, value: str) -> bool:
    """Return whether a variable looks secret, by its name or by its value."""
    return has_secret_name(name, value) or bool(_secrets_in(value))


def _current_masks(also: Iterable[str] = ()) -> dict[str, str]:
    """Return each text to hide now, with what to show in its place."""
    for name in PROVIDER_KEY_VARIABLES:
        if key := os.environ.get(name):
            remember_key(key)
    masks = _masks.copy()  # Tools in other threads may add to it.
    for value in also:
        if value:
            masks[value] = MARK
    return masks


def _pattern_for(text: str, masks: Iterable[str]) -> re.Pattern[str] | None:
    """Return a pattern for those that occur in the text, which prefers the longest. Usually none does."""
    present = [each for each in masks if each in text]
    if not present:
        return None
    present.sort(key=len, reverse=True)
    return re.compile("|".join(map(re.escape, present)))


def _hide(text: str, masks: Mapping[str, str]) -> str:
    pattern = _pattern_for(text, masks)
    return pattern.sub(lambda found: masks[found[0]], text) if pattern else text


def hide_keys(text: str, also: Iterable[str] = ()) -> str:
    """Replace the providers' keys and every remembered secret with `MARK`, and change nothing else.

    Call it before cutting a text short, because it does not know a part of a secret. `also` gives values to hide in
    this text alone, however short or ordinary they are.
    """
    return _hide(text, _current_masks(also))


def likely_secrets(text: str) -> set[str]:
    """Return what is very likely a secret in a file's text: a value that is known to be one, or has the shape of one.

    It is stricter than the masking of errors, so that `token = get_token()` and a manual's `user:password@` pass.
    """
    remember_variables(os.environ)
    known = {secret for secret in _current_masks() if secret in text}
    shaped = {match["secret"] for pattern in _SECRETS_IN_A_FILE for match in re.finditer(pattern, text)}
    return known | {secret for secret in shaped if re.search(r"\d", secret) and re.search("[A-Za-z]", secret)}


def fit_to_publish(text: str) -> str:
    """Replace all that `hide_keys` hides, and all that `likely_secrets` finds, with `MARK`."""
    return hide_keys(text, also=likely_secrets(text))


class StreamMask:
    """Hides secrets in text that arrives in pieces, which may split one.

    It holds back the end of a piece for as long as that could be the start of a secret.
    """

    def __init__(self, also: Iterable[str] = ()) -> None:
        """`also` gives values to hide in this stream alone, however short or ordinary they are."""
        self._also = tuple(also)
        self._held = ""

    def feed(self, piece: str) -> str:
        """Return the masked text that can be shown now."""
        text = self._held + piece
        masks = _current_masks(self._also)
        end = _unfinished_from(text, 0, masks)
        if pattern := _pattern_for(text, masks):
            for found in pattern.finditer(text):
                if found.start() < end < found.end():  # What looked like a start is the end of a whole secret.
                    end = _unfinished_from(text, found.end(), masks)
        self._held = text[end:]
        return _hide(text[:end], masks)

    def flush(self) -> str:
        """Return what was held back, once the stream has ended."""
        text, self._held = self._held, ""
        return hide_keys(text, self._also)


def _unfinished_from(text: str, start: int, secrets: Iterable[str]) -> int:
    """Return the first position from `start` at which the rest of the text begins a secret, or the text's length."""
    first = len(text)
    for secret in secrets:
        position = text.find(secret[0], max(start, len(text) - len(secret) + 1), first)
        while position >= 0 and not secret.startswith(text[position:]):
            position = text.find(secret[0], position + 1, first)
        if position >= 0:
            first = position
    return first


def _hide_shapes(text: str) -> str:
    """Replace whatever has the shape of a secret, whether or not this process has come across it."""
    for shape in _SECRET_SHAPES:
        text = re.sub(shape, rf"\1{MARK}", text)
    return text


def short_text(text: str) -> str:
    """Return the two ends of what a step was asked, to show beside it."""
    if len(text) < _SHORTEST:
        return text
    text = hide_keys(text)
    if len(text) > 600:  # More of each end is searched than is kept, so that no secret is cut before it is found.
        return f"{_hide_shapes(text[:500])[:400]} … {_hide_shapes(text[-300:])[-150:]}"
    return _hide_shapes(text)


def error_text(text: str) -> str:
    """Return error text as the journal keeps it: without anything that looks like a secret, and only its end."""
    remember_variables(os.environ)
    named = [value for name, value in os.environ.items() if len(value) >= _SHORTEST and has_secret_name(name, value)]
    text = _hide_shapes(hide_keys(text, also=named)[-4 * limits.ERROR_TEXT_CHARACTERS :])
    data = text.encode(errors="replace")
    if len(data) <= limits.ERROR_TEXT_CHARACTERS:
        return data.decode()
    cut = "[cut] "
    return cut + data[len(cut) - limits.ERROR_TEXT_CHARACTERS :].decode(errors="ignore")
