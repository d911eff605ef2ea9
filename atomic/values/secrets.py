"""Keeps secrets out of text that is stored or sent to a model."""

import os
import re

PROVIDER_KEY_VARIABLES = ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY", "OPENROUTER_API_KEY")
ERROR_TEXT_LIMIT = 16 * 1024

_MARK = "[redacted]"
_SHORTEST = 8  # Hiding a shorter value, such as a local server's "none", would mangle ordinary text.
_SECRET_NAME = r"(?i)key|token|secret|passw|credential"
_SECRET_SHAPES = (
    r"(?i)(\bbearer\s+)[\w.~+/=-]{8,}",
    r"(://[^/\s:@]{0,256}:)[^/\s@]{1,256}(?=@)",
    r"(?i)((?:api[_-]?key|token|secret|password|passwd)[\"']?\s?[=:]\s?[\"']?)[^\s\"'&,;]{8,}",
    r"()\b(?:sk-|gh[pousr]_|github_pat_|xox[abprs]-|AKIA|AIza)[\w-]{16,}",
    r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)[\w\s+/=\\]+",
)
_keys: set[str] = set()


def remember_key(key: str) -> None:
    """Marks a provider's key, so that `hide_keys` removes it from now on."""
    if len(key) >= _SHORTEST:
        _keys.add(key)


def _hide(text: str, secrets: set[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST:
            text = text.replace(secret, _MARK)
    return text


def hide_keys(text: str) -> str:
    """Removes the providers' keys, and changes nothing else."""
    return _hide(text, _keys | {os.environ.get(name, "") for name in PROVIDER_KEY_VARIABLES})


def _hide_shapes(text: str) -> str:
    for shape in _SECRET_SHAPES:
        text = re.sub(shape, rf"\1{_MARK}", text)
    return text


def short_text(text: str) -> str:
    """The two ends of what a step was asked, to show beside it."""
    if len(text) < _SHORTEST:
        return text
    text = hide_keys(text)
    if len(text) > 600:
        return f"{_hide_shapes(text[:500])[:400]} … {_hide_shapes(text[-300:])[-150:]}"
    return _hide_shapes(text)


def error_text(text: str) -> str:
    """Error text as the journal keeps it: without anything that looks like a secret, and only its end."""
    named = {value for name, value in os.environ.items() if re.search(_SECRET_NAME, name) and value[:1] != "/"}
    text = _hide_shapes(_hide(text, _keys | named)[-4 * ERROR_TEXT_LIMIT :])
    data = text.encode(errors="replace")
    if len(data) <= ERROR_TEXT_LIMIT:
        return data.decode()
    cut = "[cut] "
    return cut + data[len(cut) - ERROR_TEXT_LIMIT :].decode(errors="ignore")
