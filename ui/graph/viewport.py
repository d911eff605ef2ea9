"""The part of a graph that is on the screen."""

import time
from collections.abc import Mapping

from atomic.control.graph_layout import lay_out
from atomic.control.node_views import NodeView
from atomic.ui.terminal.lines import clamp


class Viewport:
    """Keeps a graph's layout, and the rectangle of it that is shown."""

    def __init__(self) -> None:
        self.layout = lay_out({}, 80)
        self.left = 0
        self.top = 0
        self.width = 80
        self.height = 0
        self.must_show_focus = True
        """Whether the next frame must bring the focus into view."""
        self._laid_out_nodes = 0
        self._laid_out_width = 0
        self._next_layout_at = 0.0

    def forget_layout(self) -> None:
        """Have the next frame lay the graph out, since steps have left it."""
        self._laid_out_width = 0

    def lay_out(self, nodes: Mapping[str, NodeView], width: int, *, now: bool = False) -> float:
        """Lay the graph out again if it has grown, or the width has changed.

        A huge graph is laid out less often, unless `now` is set. Return the seconds for which that is put off, or 0.
        """
        resized = width != self._laid_out_width
        if not resized and len(nodes) == self._laid_out_nodes:
            return 0
        delay = self._next_layout_at - time.monotonic()
        if delay > 0 and not now and not resized:
            return delay
        began = time.thread_time()
        self.layout = lay_out(_parents_by_step(nodes), width)
        self.width = width
        if resized:
            self.must_show_focus = True
        self._laid_out_nodes = len(nodes)
        self._laid_out_width = width
        self._next_layout_at = time.monotonic() + 10 * (time.thread_time() - began)
        return 0

    def position(self, focus: str | None, height: int) -> None:
        """Choose the rectangle for a frame. It shows the focus if it must, and a narrow graph is centred."""
        layout = self.layout
        place = layout.places.get(focus or "")
        if place and (self.must_show_focus or height < self.height):
            margin = clamp((height - place.height) // 2, 0, 3)
            self.top = clamp(self.top, place.y + place.height + margin - height, place.y - margin)
            self.left = clamp(self.left, place.x + place.width + 2 - self.width, place.x - 2)
            self.must_show_focus = False
        self.height = height
        self.top = clamp(self.top, 0, layout.height - height)
        spare = self.width - (layout.right - layout.left)
        if spare >= 0:
            self.left = layout.left - spare // 2
        else:
            self.left = clamp(self.left, layout.left, layout.right - self.width)

    def pan(self, across: int, down: int) -> None:
        """Move the rectangle by so many notches of the mouse wheel."""
        self.left += 6 * across
        self.top += 3 * down

    def step_at(self, x: int, y: int) -> str | None:
        """Return the step that is drawn at a cell of the rectangle."""
        x += self.left
        y += self.top
        return next((step for step in self.layout.steps_near(y) if self.layout.places[step].holds(x, y)), None)

    def page_from(self, step: str, pages: int) -> str:
        """Return the step nearest to the point that is so many screens below this step."""
        places = self.layout.places
        x = places[step].x
        y = places[step].y + self.height * pages
        return min(self.layout.steps_near(y), key=lambda other: (abs(places[other].y - y), abs(places[other].x - x)))

    def arrows_to_more(self) -> str:
        """Return an arrow for each side on which the graph goes on."""
        has_more = {
            "←": self.left > self.layout.left,
            "↑": self.top > 0,
            "↓": self.top + self.height < self.layout.height,
            "→": self.left + self.width < self.layout.right,
        }
        return " ".join(arrow for arrow, more in has_more.items() if more)


def _parents_by_step(nodes: Mapping[str, NodeView]) -> dict[str, tuple[str, ...]]:
    """Return each step's parents, in the order of starts. Equal lists become one object, which the layout reads once.

    Siblings often share one long list already, so each object is hashed only once.
    """
    by_value: dict[tuple[str, ...], tuple[str, ...]] = {}
    by_identity: dict[int, tuple[str, ...]] = {}
    parents = {}
    for node in sorted(nodes.values(), key=lambda node: node.index):
        if id(node.parent_ids) not in by_identity:
            by_identity[id(node.parent_ids)] = by_value.setdefault(node.parent_ids, node.parent_ids)
        parents[node.id] = by_identity[id(node.parent_ids)]
    return parents
