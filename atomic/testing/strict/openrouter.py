"""What OpenRouter refuses: whatever the vendor of the model behind it does."""

from collections.abc import Iterator

from atomic.testing.strict import anthropic, google, openai
from atomic.testing.strict.common import SentRequest, conversation_problems

_RULES_BY_PREFIX = {
    "anthropic": anthropic.model_problems,
    "google": google.model_problems,
    "openai": openai.model_problems,
}


def problems(sent: SentRequest) -> Iterator[str]:
    """Say what OpenRouter would find wrong with a request."""
    if "reasoning" in sent.body and "reasoning_effort" in sent.body:
        yield 'Only one of "reasoning" and "reasoning_effort" may be provided'
    yield from _RULES_BY_PREFIX.get(sent.model.partition("/")[0], conversation_problems)(sent)
