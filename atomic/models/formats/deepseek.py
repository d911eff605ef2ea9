"""DeepSeek's dialect of Chat Completions, and its errors."""

from atomic.models.formats.base import ErrorPatterns
from atomic.models.formats.completions import Completions
from atomic.values.messages import AssistantMessage, Thinking
from atomic.values.records import Json

ERRORS = ErrorPatterns(no_credit=r"insufficient balance")

ITS_REFUSAL = r"(?i)reasoning_content.{0,60}(passed back|missing)|missing.{0,5}reasoning_content"
"""How a server shows that it needs this dialect. Kimi does too."""


class DeepSeekCompletions(Completions):
    """Chat Completions for DeepSeek, which wants the reasoning of every earlier answer back."""

    def assistant_message(self, message: AssistantMessage) -> Json:
        reasoning = "".join(part.text for part in message.content if isinstance(part, Thinking))
        return super().assistant_message(message) | {"reasoning_content": reasoning or " "}  # Empty counts as missing.
