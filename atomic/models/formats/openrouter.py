"""OpenRouter's dialect of Chat Completions, and its errors."""

from atomic.models.formats.base import ErrorPatterns
from atomic.models.formats.completions import Completions
from atomic.values.records import Json

ERRORS = ErrorPatterns(
    no_credit=r"insufficient credits|key limit exceeded",
    flagged=r"moderation|flagged|guardrail",
)


class OpenRouterCompletions(Completions):
    """Chat Completions for OpenRouter, which has its own options for reasoning and caching."""

    def model_options(self) -> dict[str, Json]:
        options: dict[str, Json] = {}
        if effort := super().model_options()["reasoning_effort"]:
            options["reasoning"] = {"effort": effort}
        if "anthropic/" in self.spec.id:  # The other vendors' models cache without being asked.
            options["cache_control"] = {"type": "ephemeral"}
        return options
