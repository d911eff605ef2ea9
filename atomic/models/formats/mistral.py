"""Mistral's dialect of Chat Completions."""

import hashlib
import re
from collections.abc import Sequence

from atomic.models.formats.base import Encoded
from atomic.models.formats.completions import Completions
from atomic.values.records import dump

ITS_REFUSAL = r"with a length of 9|[Uu]nexpected role 'user' after role 'tool'"
"""How a server shows that it needs this dialect. vLLM does too, with one of Mistral's models."""

_AFTER_RESULTS = dump({"role": "assistant", "content": "I have the results."})


class MistralCompletions(Completions):
    """Chat Completions for Mistral, whose calls have ids of nine characters, and where no user may follow a tool."""

    def call_id(self, given: str) -> str:
        if re.fullmatch(r"[A-Za-z0-9]{9}", given):
            return given
        return hashlib.sha256(dump(given)).hexdigest()[:9]

    def in_order(self, encoded: Sequence[Encoded]) -> list[Encoded]:
        ordered: list[Encoded] = []
        for each in super().in_order(encoded):
            if each.role == "user" and ordered and ordered[-1].role == "tool":
                ordered.append(Encoded("assistant", _AFTER_RESULTS))
            ordered.append(each)
        return ordered
