"""OpenAI's own servers: their errors, which are the same in both formats, and their dialect of Chat Completions."""

from atomic.models.formats.base import ErrorPatterns
from atomic.models.formats.completions import Completions

ERRORS = ErrorPatterns(
    overflow=r"context[_ ](length|window)|reduce the length of the messages",
    over_rate_limit_alone=r"request too large for",
    no_credit=r"insufficient_quota|billing_(hard_limit|not_active)",
    before_wait=r"try again in ",
    bad_request_code=r"invalid|image|policy",
    statuses={
        "context_length_exceeded": 400,
        "data_residency_mismatch": 400,
        "rate_limit_exceeded": 429,
        "insufficient_quota": 429,
    },
)


class OpenAICompletions(Completions):
    """Chat Completions for OpenAI, whose reasoning models refuse `max_tokens`."""

    output_limit_key = "max_completion_tokens"
