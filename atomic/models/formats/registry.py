"""Chooses the wire format, and the dialect of it, that a provider speaks."""

from atomic.models.formats import completions, gemini, messages, openai, openrouter, responses
from atomic.models.formats.base import WireFormat
from atomic.models.protocol import Effort
from atomic.models.providers import Api, ModelSpec, Provider

ERROR_PATTERNS = (completions.ERRORS, gemini.ERRORS, messages.ERRORS, openai.ERRORS, openrouter.ERRORS)

_FORMATS: dict[Api, type[WireFormat]] = {
    "openai-completions": completions.Completions,
    "openai-responses": responses.Responses,
    "anthropic-messages": messages.Messages,
}
_DIALECTS: dict[tuple[Api, str | None], type[WireFormat]] = {
    ("openai-completions", "openai"): openai.OpenAICompletions,
    ("openai-completions", "google"): gemini.GeminiCompletions,
    ("openai-completions", "openrouter"): openrouter.OpenRouterCompletions,
}


def wire_for(provider: Provider, spec: ModelSpec, effort: Effort | None) -> WireFormat:
    """Return a new writer of one model's requests."""
    wire_class = _DIALECTS.get((provider.api, provider.vendor), _FORMATS[provider.api])
    return wire_class(provider, spec, effort)
