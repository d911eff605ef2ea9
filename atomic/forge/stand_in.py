"""Takes the forge's place in tests and evaluations, so that nothing is pushed, posted or read."""

from collections import Counter
from collections.abc import Sequence

import attrs

from atomic.forge.values import PullRequestEvent


@attrs.frozen
class Published:
    """Something that a run would have sent to the forge.

    Attributes:
        kind: `pull_request`, `push` or `comment`.
        number: The number of the pull request or the issue.
        text: A pull request's title and body, the id of a pushed commit, or a comment.
    """

    kind: str
    number: int
    text: str


class ForgeStandIn:
    """Records what runs publish, and gives each of their pull requests these `events`, after which it waits."""

    url = "https://forge.invalid"

    def __init__(self, events: Sequence[PullRequestEvent] = ()) -> None:
        self._events = events
        self._events_given: Counter[int] = Counter()
        self.published: list[Published] = []

    def open_pull_request(self, text: str) -> int:
        """Record a new pull request, and return its number."""
        number = 1 + sum(each.kind == "pull_request" for each in self.published)
        self.published.append(Published("pull_request", number, text))
        return number

    def next_event(self, number: int) -> PullRequestEvent | None:
        """Return a pull request's next event, or `None` if it has had them all."""
        position = self._events_given[number]
        self._events_given[number] += 1
        return self._events[position] if position < len(self._events) else None
