"""How a delivery call takes its steps."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import attrs

from atomic.actors.parts import RunParts
from atomic.authoring.tools import Tools, place_of
from atomic.values.records import Json

T = TypeVar("T")


@attrs.frozen
class DeliverySteps:
    """The parts of a live run that delivery calls use."""

    parts: RunParts
    tools: Tools

    async def take(
        self, name: str, work: Callable[[], Awaitable[T]], folder: Path, *, asked: Json, writes: bool = False
    ) -> T:
        """Run `work` as a tool node, and return its result, which replay returns without running it.

        A step that a kill cut off runs again, so `work` must find out how far it came.

        Args:
            name: The step's name.
            work: Does the work. It may use `current_step()`.
            folder: Where it works.
            asked: What was asked for. Replay checks that it is the same, and a fork compares it.
            writes: Whether it changes the folder's files or its head, which is then recorded as the run's change.
        """
        settings = place_of(self.parts.recorder.state, folder)
        command = (folder, "") if writes else None
        result: T = await self.tools.call(name, asked, work, (), "raise", {}, settings, {"cwd": folder}, command)
        return result
