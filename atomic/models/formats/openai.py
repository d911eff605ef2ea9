"""OpenAI's own servers: their errors, which are the same in both formats, and their dialects."""

import attrs

from atomic.models.formats.base import ErrorPatterns
from atomic.models.formats.completions import Completions
from atomic.models.formats.responses import Responses
from atomic.models.formats.tools import with_items_in_arrays, with_plain_object
from atomic.models.protocol import ToolSpec

ERRORS = ErrorPatterns(
    overflow=r"context[_ ](length|window)|reduce the length of the messages",
    over_rate_limit_alone=r"request too large for",
    no_credit=r"insufficient_quota|billing_(hard_limit|not_active)|credit_balance_exhausted|usage_limit_(exceeded|reached)",
    before_wait=r"try again in ",
    bad_request_code=r"invalid|image|policy",
    statuses={
        "context_length_exceeded": 400,
        "data_residency_mismatch": 400,
        "rate_limit_exceeded": 429,
        "too_many_requests": 429,
        "insufficient_quota": 429,
        "credit_balance_exhausted": 429,
        "content_filter": 400,
    },
)


def tool_for_openai(tool: ToolSpec) -> ToolSpec:
    """Return a tool whose schema OpenAI takes."""
    tool = with_plain_object(tool)
    return attrs.evolve(tool, parameters=with_items_in_arrays(tool.parameters))


class OpenAIResponses(Responses):
    """Responses for OpenAI itself, which checks tools' schemas."""

    def suited_tool(self, tool: ToolSpec) -> ToolSpec:
        return tool_for_openai(tool)


class OpenAICompletions(Completions):
    """Chat Completions for OpenAI, whose reasoning models refuse `max_tokens`."""

    output_limit_key = "max_completion_tokens"

    def suited_tool(self, tool: ToolSpec) -> ToolSpec:
        return tool_for_openai(tool)
