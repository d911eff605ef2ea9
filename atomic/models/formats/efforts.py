"""Finds the effort to ask for when a server has refused one. Nobody lists the efforts of every model."""

import re

from atomic.models.protocol import Effort
from atomic.models.providers import EFFORTS, USUAL_EFFORTS, nearest_effort

_ABOUT_ANOTHER_FEATURE = r"thinking.type|tool.choice"
"""Refusals of these may mention the effort, which is not at fault."""


def as_sent(effort: Effort | None) -> str | None:
    """Return an effort as OpenAI's formats spell it."""
    return "none" if effort == "off" else effort


class EffortChoice:
    """The effort that one model is asked for. `current` is `None` if it is sent none."""

    def __init__(self, wanted: Effort | None) -> None:
        self.current = wanted
        self._wanted = wanted
        self._refused: dict[tuple[str, int], Effort] = {}
        """Each effort that was refused, by the refusal and the times that it had come before."""

    def adapt_to(self, refusal: str, times_before: int) -> None:
        """If a refusal is about the effort, take the nearest that it offers, else the nearest usual one, else none."""
        if not (self._wanted and self.current) or (refusal, times_before) in self._refused:
            return
        is_quoted = re.search(rf"['\"]{as_sent(self.current)}['\"]", refusal) and "support" in refusal
        if re.search(_ABOUT_ANOTHER_FEATURE, refusal) or not (is_quoted or "effort" in refusal.lower()):
            return
        self._refused[refusal, times_before] = self.current
        refused = self._refused.values()
        offered = tuple(each for each in EFFORTS if each not in refused and re.search(rf"\b{as_sent(each)}\b", refusal))
        if not offered and not any(each in refused for each in USUAL_EFFORTS):
            offered = USUAL_EFFORTS
        self.current = nearest_effort(self._wanted, offered)
