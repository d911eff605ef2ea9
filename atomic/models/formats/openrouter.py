"""OpenRouter's dialect of Chat Completions, and its errors."""

from collections.abc import Sequence

from atomic.models.formats.base import ErrorPatterns
from atomic.models.formats.completions import Completions
from atomic.values.records import Json

ERRORS = ErrorPatterns(
    no_credit=r"insufficient credits|key limit exceeded",
    flagged=r"moderation|flagged|guardrail",
)
_CACHE_BREAKPOINT = {"type": "ephemeral"}


class OpenRouterCompletions(Completions):
    """Chat Completions for OpenRouter, which has its own options for reasoning and caching."""

    def model_options(self) -> dict[str, Json]:
        options: dict[str, Json] = {}
        if effort := super().model_options()["reasoning_effort"]:
            options["reasoning"] = {"effort": effort}
        if self._takes_breakpoints():
            options["cache_control"] = _CACHE_BREAKPOINT
        return options

    def system_content(self, instructions: Sequence[str]) -> Json:
        if not self._takes_breakpoints():
            return super().system_content(instructions)
        return [{"type": "text", "text": part, "cache_control": _CACHE_BREAKPOINT} for part in instructions]

    def _takes_breakpoints(self) -> bool:
        """Tell whether the model must be told what to cache. The other vendors' models cache without being asked."""
        return "anthropic/" in self.spec.id and "cache_control" not in self.refused_options
