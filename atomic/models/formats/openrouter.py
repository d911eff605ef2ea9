"""OpenRouter's dialect of Chat Completions, and its errors."""

from collections.abc import Sequence

from atomic.models.formats.base import ErrorPatterns
from atomic.models.formats.completions import Completions
from atomic.models.formats.gemini import tool_for_gemini
from atomic.models.formats.messages import CACHE_BREAKPOINT
from atomic.models.formats.openai import tool_for_openai
from atomic.models.protocol import ToolSpec
from atomic.values.records import Json, load

ERRORS = ErrorPatterns(
    no_credit=r"insufficient credits|key limit exceeded",
    flagged=r"moderation|flagged|guardrail",
)


def unwrapped(body: Json) -> Json:
    """Return the vendor's own error, if OpenRouter has wrapped it in one that says only "Provider returned error"."""
    match body:
        case {"error": {"metadata": {"raw": raw}}} | {"metadata": {"raw": raw}} if raw:
            try:
                return load(raw) if isinstance(raw, str) else raw
            except (ValueError, RecursionError):
                return raw
    return body


class OpenRouterCompletions(Completions):
    """Chat Completions for OpenRouter, which has its own options for reasoning and caching."""

    def suited_tool(self, tool: ToolSpec) -> ToolSpec:
        """The schema is passed on to the model's own vendor, whose rules then apply."""
        if "google/" in self.spec.id:
            return tool_for_gemini(tool)
        if "openai/" in self.spec.id:
            return tool_for_openai(tool)
        return super().suited_tool(tool)

    def model_options(self) -> dict[str, Json]:
        options: dict[str, Json] = {}
        if effort := super().model_options()["reasoning_effort"]:
            options["reasoning"] = {"effort": effort}
        if self._takes_breakpoints():
            options["cache_control"] = CACHE_BREAKPOINT
        return options

    def system_content(self, instructions: Sequence[str]) -> Json:
        if not self._takes_breakpoints():
            return super().system_content(instructions)
        return [{"type": "text", "text": part, "cache_control": CACHE_BREAKPOINT} for part in instructions]

    def _takes_breakpoints(self) -> bool:
        """Tell whether the model must be told what to cache. The other vendors' models cache without being asked."""
        return "anthropic/" in self.spec.id and "cache_control" not in self.refused_options
