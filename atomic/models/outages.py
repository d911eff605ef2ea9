"""Remembers how long a model has been unavailable, which decides whether its runs wait for it or fail."""

import math

import msgspec

_SHORTEST_WAIT_SECONDS = 30.0
_LONGEST_WAIT_SECONDS = 300.0
_FORGOTTEN_AFTER_SECONDS = 900.0
"""If nobody has tried for this long, the model may have been back meanwhile, so a failure begins a new outage."""


class Outage(msgspec.Struct):
    """One model's present outage, if it has one. All the stages that use the model share it. Times are of day."""

    began: float = -math.inf
    _known_until: float = -math.inf

    def note_failure(self, now: float) -> None:
        """Take note that the model was unavailable."""
        if now > self._known_until + _FORGOTTEN_AFTER_SECONDS:
            self.began = now
        self._known_until = max(self._known_until, now)

    def end(self) -> None:
        """Take note that the model has answered."""
        self._known_until = -math.inf

    def next_try(self, now: float, longest: float, asked: float | None) -> float | None:
        """Return when to try again, or `None` if the outage would then have lasted over `longest` seconds.

        The waits grow with the outage. `asked` is the provider's own wait, in seconds.
        """
        give_up_at = self.began + longest
        if now + (asked or 0) >= give_up_at:
            return None
        wait = min(max((now - self.began) / 4, _SHORTEST_WAIT_SECONDS), _LONGEST_WAIT_SECONDS)
        when = min(now + max(wait, asked or 0), give_up_at)
        self._known_until = max(self._known_until, when)
        return when
