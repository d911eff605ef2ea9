"""The part of a graph that is on the screen."""

import time
from collections.abc import Mapping

from atomic.control.node_views import NodeView
from atomic.ui.graph.layout import lay_out
from atomic.ui.terminal.lines import clamp


class Viewport:
    def __init__(self) -> None:
        self.layout = lay_out({}, 80)
        self.left = self.top = 0
        self.width, self.height = 80, 0
        self.reveal = True
        """Whether the next frame must show the focus."""
        self._laid_for, self._lay_after = (0, 0), 0.0

    def lay_out(self, nodes: Mapping[str, NodeView], width: int, *, now: bool = False) -> float:
        """A huge graph is laid out less often. Returns the seconds for which that is put off."""
        if self._laid_for == (wanted := (len(nodes), width)):
            return 0
        resized = width != self._laid_for[1]
        if not (now or resized) and (wait := self._lay_after - time.monotonic()) > 0:
            return wait
        began, equal = time.thread_time(), dict[tuple[str, ...], tuple[str, ...]]()
        steps = sorted(nodes.values(), key=lambda node: node.index)
        distinct = {id(node.parent_ids): node.parent_ids for node in steps}  # Siblings share one, which may be long.
        shared = {key: equal.setdefault(parents, parents) for key, parents in distinct.items()}
        self.layout = lay_out({node.id: shared[id(node.parent_ids)] for node in steps}, width)
        self.width, self.reveal = width, self.reveal or resized
        self._laid_for, self._lay_after = wanted, time.monotonic() + 10 * (time.thread_time() - began)
        return 0

    def frame(self, focus: str | None, height: int) -> None:
        """Brings the focus into view, and centres a graph that is narrower than the screen."""
        layout, width = self.layout, self.width
        if (self.reveal or height < self.height) and (place := layout.places.get(focus or "")):
            margin = clamp((height - place.height) // 2, 0, 3)
            self.top = clamp(self.top, place.y + place.height + margin - height, place.y - margin)
            self.left, self.reveal = clamp(self.left, place.x + place.width + 2 - width, place.x - 2), False
        self.top, self.height = clamp(self.top, 0, layout.height - height), height
        spare = width - (layout.right - layout.left)
        self.left = layout.left - spare // 2 if spare >= 0 else clamp(self.left, layout.left, layout.right - width)

    def pan(self, across: int, down: int) -> None:
        self.left, self.top = self.left + 6 * across, self.top + 3 * down

    def step_at(self, x: int, y: int) -> str | None:
        places, x, y = self.layout.places, x + self.left, y + self.top
        return next((step for step in self.layout.rows_near(y) if places[step].holds(x, y)), None)

    def page_from(self, step: str, pages: int) -> str:
        places = self.layout.places
        x, y = places[step].x, places[step].y + self.height * pages
        return min(self.layout.rows_near(y), key=lambda other: (abs(places[other].y - y), abs(places[other].x - x)))

    @property
    def beyond(self) -> str:
        """An arrow for each side on which there is more."""
        layout, left, top = self.layout, self.left, self.top
        hidden = left > layout.left, top > 0, top + self.height < layout.height, left + self.width < layout.right
        return " ".join(arrow for arrow, more in zip("←↑↓→", hidden, strict=True) if more)
