"""Gemini's dialect of Chat Completions, and its errors."""

from atomic.models.formats.base import ErrorPatterns
from atomic.models.formats.completions import Completions
from atomic.values.messages import AssistantMessage
from atomic.values.records import Json

ERRORS = ErrorPatterns(
    overflow=r"input token count.{0,40}exceeds",
    no_credit=r"enable billing|spend(ing)?[_ ]cap",
    bad_key=r"api[_ ]key (not valid|expired)|api_key_invalid|pass a valid api key",  # These come with status 400.
    before_wait=r'"retrydelay":"',  # Gemini sends no Retry-After header.
)

_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class GeminiCompletions(Completions):
    """Chat Completions for Gemini, which wants a signature on the first tool call of each turn."""

    def tool_calls(self, message: AssistantMessage) -> list[Json]:
        """Give a call that another model made the value that Gemini accepts in place of a signature."""
        calls = super().tool_calls(message)
        calls[0].setdefault("extra_content", _NO_SIGNATURE)
        return calls
