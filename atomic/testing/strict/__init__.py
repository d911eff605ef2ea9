"""What the hosted services refuse, for `serve_model(..., strict=VENDOR)`. Each vendor's rules are in its own file.

The rules were read from the vendors' SDKs, and from other clients that work around them. None has been confirmed
against the service itself, and a request that passes them all may still be refused there.
"""

from collections.abc import Callable, Iterator

from atomic.models.providers import Vendor
from atomic.testing.strict import anthropic, azure, deepseek, google, mistral, openai, openrouter
from atomic.testing.strict.common import SentRequest

RULES: dict[Vendor, Callable[[SentRequest], Iterator[str]]] = {
    "anthropic": anthropic.problems,
    "azure": azure.problems,
    "deepseek": deepseek.problems,
    "google": google.problems,
    "mistral": mistral.problems,
    "openai": openai.problems,
    "openrouter": openrouter.problems,
}
"""By vendor, the function that says what is wrong with a request, in words that are close to the service's own."""
