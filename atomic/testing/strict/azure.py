"""What Azure OpenAI refuses: all that OpenAI does, and a request without its kind of credentials."""

from collections.abc import Iterator

from atomic.testing.strict import openai
from atomic.testing.strict.common import SentRequest


def problems(sent: SentRequest) -> Iterator[str]:
    """Say what Azure OpenAI would find wrong with a request."""
    if "api-key" not in sent.headers and not sent.headers.get("authorization", "").startswith("Bearer "):
        yield "Access denied: the request has neither an api-key header nor a token."
    yield from openai.problems(sent)
