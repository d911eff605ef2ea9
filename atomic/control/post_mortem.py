"""Chat with a finished stage. What is said is kept apart from the run, which never changes."""

import contextlib
import functools
from typing import TYPE_CHECKING, Annotated, cast

from atomic.control.base import Operations, RunId, StageId
from atomic.control.table import operation

if TYPE_CHECKING:
    from atomic.control.presenter import HumanInput
    from atomic.control.runtime import Runtime
    from atomic.control.sessions.follow_ups import FollowUps
    from atomic.control.sessions.session import Session


class PostMortem(Operations):
    def attach(self) -> None:
        super().attach()

        @functools.cache
        def follow_ups() -> "FollowUps":
            from atomic.control.sessions.follow_ups import FollowUps

            return FollowUps()

        self._follow_ups = follow_ups

    def open_post_mortem(
        self, run_id: str, stage_id: str, *, human_input: "HumanInput | None" = None
    ) -> "contextlib.AbstractAsyncContextManager[Session]":
        """A session that goes on from a finished stage's conversation, with its folder, model, tools and sandbox."""
        return self._follow_ups().open(cast("Runtime", self), run_id, stage_id, human_input)

    @operation(mutates=True)
    async def chat(self, run_id: RunId, stage_id: StageId, message: Annotated[str, "What to ask"]) -> str:
        """Ask a finished stage's agent one question, and get its answer. The run does not change."""
        return await self._follow_ups().ask(cast("Runtime", self), run_id, stage_id, message)
