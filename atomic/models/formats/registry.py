"""Chooses the wire format, and the dialect of it, that a provider speaks."""

import re

from atomic.models.formats import (
    azure,
    completions,
    deepseek,
    gemini,
    llama,
    messages,
    mistral,
    ollama,
    openai,
    openrouter,
    other_vendors,
    responses,
)
from atomic.models.formats.base import WireFormat
from atomic.models.protocol import Effort
from atomic.models.providers import Api, ModelSpec, Provider

ERROR_PATTERNS = (
    completions.ERRORS,
    deepseek.ERRORS,
    gemini.ERRORS,
    llama.ERRORS,
    messages.ERRORS,
    ollama.ERRORS,
    openai.ERRORS,
    openrouter.ERRORS,
    *other_vendors.ERRORS.values(),
)

_FORMATS: dict[Api, type[WireFormat]] = {
    "openai-completions": completions.Completions,
    "openai-responses": responses.Responses,
    "anthropic-messages": messages.Messages,
}
_DIALECTS: dict[tuple[Api, str | None], type[WireFormat]] = {
    ("openai-completions", "openai"): openai.OpenAICompletions,
    ("openai-completions", "google"): gemini.GeminiCompletions,
    ("openai-completions", "openrouter"): openrouter.OpenRouterCompletions,
    ("openai-completions", "azure"): azure.AzureCompletions,
    ("openai-completions", "deepseek"): deepseek.DeepSeekCompletions,
    ("openai-completions", "mistral"): mistral.MistralCompletions,
    ("openai-responses", "openai"): openai.OpenAIResponses,
    ("openai-responses", "azure"): azure.AzureResponses,
}
_DIALECTS_BY_REFUSAL: dict[str, type[WireFormat]] = {
    deepseek.ITS_REFUSAL: deepseek.DeepSeekCompletions,
    mistral.ITS_REFUSAL: mistral.MistralCompletions,
}


def wire_for(provider: Provider, spec: ModelSpec, effort: Effort | None) -> WireFormat:
    """Return a new writer of one model's requests."""
    wire_class = _DIALECTS.get((provider.api, provider.vendor), _FORMATS[provider.api])
    return wire_class(provider, spec, effort)


def dialect_shown_by(refusal: str, wire: WireFormat) -> WireFormat | None:
    """Return a writer in the dialect that a refusal calls for, if the provider has named no vendor that has one."""
    if type(wire) is completions.Completions:
        for pattern, dialect in _DIALECTS_BY_REFUSAL.items():
            if re.search(pattern, refusal):
                return dialect(wire.provider, wire.spec, wire.effort)
    return None
