"""Why one request failed, read from what the provider said."""

import re
import time
from collections.abc import Mapping
from typing import Literal

from atomic.models.protocol import ContextOverflow, ModelFailed
from atomic.values.records import Json, dump
from atomic.values.secrets import hide_keys

Kind = Literal["transient", "rate_limited", "auth_required", "quota_exceeded", "rejected"]

_OVERFLOW = (
    r"context[_ ](length|window|size|limit)|prompt is too long|input is too long|request_too_large"
    r"|input token count.{0,40}exceeds|maximum prompt length|maximum model length|reduce the length of the messages"
)
_QUOTA = (
    r"insufficient_quota|billing_(error|hard_limit|not_active)|credit balance|insufficient (credits|balance)"
    r"|api usage limits|spend(ing)?[_ ](limit|cap)|key limit exceeded|enable billing"
)
_BAD_KEY = r"api[_ ]key (not valid|expired)|api_key_invalid|pass a valid api key"  # Gemini says so with a 400.
_NEVER_FITS = r"request too large for"  # OpenAI's 429 for more tokens than a whole minute allows. No wait helps.
_FLAGGED = r"moderation|flagged|guardrail"  # OpenRouter's 403 for the content, which no login clears.
_LONGEST_WAIT = 366 * 86400.0
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "context_length_exceeded": 400,
    "data_residency_mismatch": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
}


class RequestFailed(ModelFailed):
    """One attempt failed. A model raises this to have the request retried, or passed to a fallback."""

    def __init__(self, kind: Kind, message: str, retry_after: float | None = None, *, final: bool = False) -> None:
        super().__init__(message)
        self.kind: Kind = kind
        self.retry_after = retry_after
        self.final = final
        """The provider asks not to be tried again."""


def http_failure(status: int, body: Json, headers: Mapping[str, str]) -> ModelFailed:
    """`body` is the response's JSON, or its text. `headers` has lower-case names."""
    said = dump(body)[:16384].decode(errors="ignore").lower()
    message = f"HTTP {status}: {_message(body)}"
    advice = headers.get("x-should-retry")
    kind: Kind
    if status == 402 or (status < 500 and re.search(_QUOTA, said)):
        kind = "quota_exceeded"
    elif status == 429 and not re.search(_NEVER_FITS, said):
        kind = "rate_limited"
    elif status in (413, 429) or (status in (400, 422, 500) and re.search(_OVERFLOW, said)):
        return ContextOverflow(message)
    elif status == 401 or (status == 403 and not re.search(_FLAGGED, said)) or re.search(_BAD_KEY, said):
        kind = "auth_required"
    else:
        kind = "transient" if advice == "true" or status in (408, 409) or status >= 500 else "rejected"
    return RequestFailed(kind, message, _retry_after(headers, said), final=advice == "false")


def stream_failure(error: Json) -> ModelFailed:
    """An error that came inside a stream, whose status was already 200."""
    code, kind = (error.get("code"), error.get("type")) if isinstance(error, dict) else (None, None)
    unknown = 400 if re.search("invalid|image|policy", str(code)) else 500
    named = _STATUS_OF_TYPE.get(str(code)) or _STATUS_OF_TYPE.get(str(kind), unknown)
    return http_failure(code if isinstance(code, int) and 400 <= code < 600 else named, error, {})


def _message(body: Json) -> str:
    match body:
        case [inner, *_] | {"message": str(inner)} | {"error": inner} | {"detail": inner} if inner:
            return _message(inner)
    return " ".join(hide_keys(str(body or "no reason given")).split())[:1000]


def _retry_after(headers: Mapping[str, str], said: str) -> float | None:
    hints = [(headers.get("retry-after-ms"), 0.001), (headers.get("retry-after"), 1)]
    # Gemini sends no header, and an error inside a stream can have none.
    if in_body := re.search(r'(?:"retrydelay":"|try again in )([\d.]+)(m?)s\b', said):
        hints.append((in_body[1], 0.001 if in_body[2] else 1))
    for hint, unit in hints:
        if hint and re.fullmatch(r"\d+(\.\d+)?", hint):
            return min(float(hint) * unit, _LONGEST_WAIT)
    if date := headers.get("retry-after"):
        import email.utils

        if parts := email.utils.parsedate_tz(date):
            return min(max(0.0, email.utils.mktime_tz(parts) - time.time()), _LONGEST_WAIT)
    return None
