"""Takes the forge's place in tests and evaluations, so that nothing is pushed, posted or read."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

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

    kind: Literal["pull_request", "push", "comment"]
    number: int
    text: str


class ForgeStandIn:
    """Records what runs publish, and gives each of their pull requests these `events`, after which it waits."""

    url = "https://forge.invalid"

    def __init__(self, events: Sequence[PullRequestEvent] = ()) -> None:
        self._by_step: dict[str, Published] = {}
        self.set_events(events)

    @property
    def published(self) -> list[Published]:
        """What has been published, oldest first."""
        return list(self._by_step.values())

    def set_events(self, events: Sequence[PullRequestEvent]) -> None:
        """Give each pull request these events from now on."""
        self._events = events
        self._events_given: Counter[int] = Counter()

    def publish(self, step_key: str, item: Published) -> Published:
        """Record what a step publishes, and return it. As on a forge, a step that runs again adds nothing."""
        return self._by_step.setdefault(step_key, item)

    def open_pull_request(self, step_key: str, text: str) -> int:
        """Record a step's pull request, and return its number."""
        number = 1 + sum(each.kind == "pull_request" for each in self.published)
        return self.publish(step_key, Published("pull_request", number, text)).number

    def next_event(self, number: int) -> PullRequestEvent | None:
        """Return a pull request's next event, or `None` if it has had them all."""
        position = self._events_given[number]
        if position == len(self._events):
            return None
        event = self._events[position]
        if event.kind not in ("merged", "closed"):  # As on a forge, every later call gets the ending again.
            self._events_given[number] += 1
        return event
