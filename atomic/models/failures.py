"""Decides what kind of failure a provider's error is, from its status and the patterns that the formats declare."""

import re
import time
from collections.abc import Iterable, Mapping
from typing import Literal

from atomic.models.formats.openrouter import unwrapped
from atomic.models.formats.registry import ERROR_PATTERNS
from atomic.models.protocol import ContextOverflow, ModelFailed
from atomic.values.records import Json, dump
from atomic.values.secrets import hide_keys

FailureKind = Literal["transient", "rate_limited", "auth_required", "quota_exceeded", "rejected"]

_NEVER_SERVED = (501, 505)
"""The statuses of a server that lacks a feature, which no wait cures."""
_SEARCHED_BYTES = 16384
_LONGEST_WAIT_SECONDS = 366 * 86400.0


def _any_of(patterns: Iterable[str]) -> str:
    return "|".join(pattern for pattern in patterns if pattern)


# A gateway passes one vendor's errors on in another's format, so every error is read with every format's patterns.
_OVERFLOW = _any_of(each.overflow for each in ERROR_PATTERNS)
_OVER_RATE_LIMIT_ALONE = _any_of(each.over_rate_limit_alone for each in ERROR_PATTERNS)
_NO_CREDIT = _any_of(each.no_credit for each in ERROR_PATTERNS)
_BAD_KEY = _any_of(each.bad_key for each in ERROR_PATTERNS)
_FLAGGED = _any_of(each.flagged for each in ERROR_PATTERNS)
_LASTING = _any_of(each.lasting for each in ERROR_PATTERNS)
_BAD_REQUEST_CODE = _any_of(each.bad_request_code for each in ERROR_PATTERNS)
_BEFORE_WAIT = _any_of(each.before_wait for each in ERROR_PATTERNS)
_STATUSES = {name: status for each in ERROR_PATTERNS for name, status in each.statuses.items()}


class RequestFailed(ModelFailed):
    """One attempt at a request failed. A model raises this to have the request retried, or passed to a fallback.

    Attributes:
        kind: Why it failed. Only `transient` and `rate_limited` failures are retried.
        retry_after: The seconds that the provider asked Atomic to wait, if it said.
        final: Whether the provider asked not to be tried again.
        outage: Whether the service is down or overloaded, so that the same request may succeed minutes later.
    """

    def __init__(
        self,
        kind: FailureKind,
        message: str,
        retry_after: float | None = None,
        *,
        final: bool = False,
        outage: bool = False,
    ) -> None:
        super().__init__(message)
        self.kind: FailureKind = kind
        self.retry_after = retry_after
        self.final = final
        self.outage = outage


class ConnectionLost(Exception):
    """The connection to a provider could not be made, or broke. The answer may be whole all the same."""


def http_failure(status: int, body: Json, headers: Mapping[str, str]) -> ModelFailed:
    """Return the error to raise for a response, given its JSON or its text, and its headers by lower-case name."""
    body = unwrapped(body)
    text = dump(body)[:_SEARCHED_BYTES].decode(errors="ignore").lower()
    message = f"HTTP {status}: {_message_in(body)}"
    should_retry = headers.get("x-should-retry")
    kind: FailureKind
    if status == 402 or (status < 500 and re.search(_NO_CREDIT, text)):
        kind = "quota_exceeded"
    elif status == 429 and not re.search(_OVER_RATE_LIMIT_ALONE, text):
        kind = "rate_limited"
    elif status in (413, 429) or (status in (400, 422, 500) and re.search(_OVERFLOW, text)):
        return ContextOverflow(message)
    elif status == 401 or (status == 403 and not re.search(_FLAGGED, text)) or re.search(_BAD_KEY, text):
        kind = "auth_required"
    elif status == 500 and re.search(_LASTING, text):
        kind = "rejected"
    elif should_retry == "true" or status in (408, 409) or status >= 500:
        kind = "transient"
    else:
        kind = "rejected"
    wait = _requested_wait(headers, text)
    if wait is not None:
        wait = min(wait, _LONGEST_WAIT_SECONDS)
    final = should_retry == "false"
    outage = kind == "transient" and status >= 500 and status not in _NEVER_SERVED and not final
    return RequestFailed(kind, message, wait, final=final, outage=outage)


def stream_failure(error: Json) -> ModelFailed:
    """Return the error to raise for one that came inside a response whose status was already 200."""
    return http_failure(_status_of(error), error, {})


def _status_of(error: Json) -> int:
    """Return the HTTP status that an error would have had outside a stream."""
    if not isinstance(error, dict):
        return 500
    code = error.get("code")
    if re.fullmatch(r"[45][0-9][0-9]", str(code)):
        return int(str(code))
    for name in (str(code), str(error.get("type"))):
        if name in _STATUSES:
            return _STATUSES[name]
    return 400 if re.search(_BAD_REQUEST_CODE, str(code)) else 500


def _message_in(body: Json) -> str:
    """Return the innermost message of an error's body, on one line and without keys."""
    match body:
        case [inner, *_] | {"message": str(inner)} | {"error": inner} | {"detail": inner} if inner:
            return _message_in(inner)
    return " ".join(hide_keys(str(body or "no reason given")).split())[:1000]


def _requested_wait(headers: Mapping[str, str], text: str) -> float | None:
    """Return the seconds that a response asks the client to wait, in a header or in its body."""
    hints = [(headers.get("retry-after-ms"), 0.001), (headers.get("retry-after"), 1)]
    if in_body := re.search(rf"(?:{_BEFORE_WAIT})([\d.]+)(m?)s\b", text):
        hints.append((in_body[1], 0.001 if in_body[2] else 1))
    for number, unit in hints:
        if number and re.fullmatch(r"\d+(\.\d+)?", number):
            return float(number) * unit
    if date := headers.get("retry-after"):
        import email.utils  # It loads slowly, and few servers answer with a date.

        if parts := email.utils.parsedate_tz(date):
            return max(0.0, email.utils.mktime_tz(parts) - time.time())  # The server's date is on the real clock.
    return None
