"""What a workload is."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal

import attrs

Group = Literal["agent", "peers", "postgres", "alone", "shapes", "scripts"]
Server = Callable[[Path, dict[str, str]], AbstractContextManager[dict[str, str]]]


@attrs.frozen
class Row:
    """One line of a table."""

    key: str
    """The figure, of those that the workload returns."""
    text: str
    unit: str
    goal: float | None = None
    """Beside peers, the least ratio over the best. Alone, a bound on the figure. For a shape, the most growth."""

    @property
    def more_is_better(self) -> bool:
        return self.unit.endswith("/s")


@attrs.frozen
class Workload:
    name: str
    group: Group
    target: str
    """`module:function` in each system's package, or the name of a script here that prints JSON."""
    sizes: tuple[int, ...]
    rows: tuple[Row, ...]
    peers: tuple[str, ...] = ()
    rounds: int = 1
    first: str | None = None
    """What runs before it, untimed, in a process of its own and the same folder."""
    prepares_itself: tuple[str, ...] = ()
    """The systems that need no `first`."""
    server: Server | None = None
    charted: bool = False
