"""The calls that a run's body makes to its context, kept so that one which is never awaited fails the run."""

import functools
import traceback
from types import CodeType

from atomic.actors.branch import PLACE, Branch, WorkflowCall
from atomic.actors.sharing import ChannelWatch, SharedChannel
from atomic.journal.events import RecordedError
from atomic.values.errors import InvalidDefinition
from atomic.values.secrets import error_text


class CallSite:
    """One call to the context, and the place in the author's code that made it."""

    __slots__ = ("code", "keyword", "method", "offset", "place")

    def __init__(self, method: str, keyword: str, code: CodeType, offset: int) -> None:
        self.method = method
        self.keyword = keyword
        """What starts the call: `await` or `async with`."""
        self.code = code
        self.offset = offset
        """The offset of the calling instruction. It is cheaper to read than a line number, which is seldom needed."""
        self.place = PLACE.get()

    @property
    def line(self) -> int:
        """The number of the line that made the call."""
        lines = (line for start, end, line in self.code.co_lines() if start <= self.offset < end)
        return next(lines, None) or self.code.co_firstlineno

    def mistake(self) -> str:
        """Say that this call was never started, and where it is."""
        return (
            f"{self.method} is called without `{self.keyword}` on line {self.line} of {self.code.co_filename}, "
            f"so it did nothing. Write `{self.keyword} {self.method}(…)`."
        )

    def failure(self) -> RecordedError:
        """Return the failure of a run in which this call was never started."""
        frame = traceback.FrameSummary(self.code.co_filename, self.line, self.code.co_name)
        return RecordedError(
            InvalidDefinition.code, self.mistake(), error_text("".join(traceback.format_list([frame])))
        )


class Calls:
    """Tracks each call from the moment that it is made until it is awaited or entered."""

    def __init__(self) -> None:
        self.unstarted: dict[CallSite, None] = {}
        """The calls that have yet to be awaited or entered, oldest first."""
        self.lost: CallSite | SharedChannel | None = None
        """The first mistake that no step may follow, such as a call that was thrown away or used as its result."""
        self.reached: set[tuple[CodeType, int]] | None = None
        """In a dry run, the code and the offset of every call that was made."""

    @functools.cached_property
    def channels(self) -> ChannelWatch:
        """Watches the body's `ctx.branch` blocks. Few runs have any."""
        return ChannelWatch(self._refuse_sharing)

    def _refuse_sharing(self, mistake: SharedChannel) -> None:
        self.lost = self.lost or mistake

    def add(self, site: CallSite) -> None:
        """Track a call that has just been made."""
        self.unstarted[site] = None
        if self.reached is not None:
            self.reached.add((site.code, site.offset))

    def lose(self, site: CallSite) -> None:
        """Note that a call will never be started, unless it already has been."""
        if self.lost is None and site in self.unstarted:
            self.lost = site

    def excuse_branch(self) -> None:
        """Forget the current branch's unstarted calls, because an error or a cancellation came before their turn."""
        place = PLACE.get()
        for site in list(self.unstarted):
            if site.place is place:
                self.unstarted.pop(site, None)

    def left_by(self, frame: WorkflowCall) -> CallSite | SharedChannel | None:
        """Return a mistake, such as an unstarted call, that the workflow which has just returned left behind."""
        if self.lost:
            return self.lost
        for site in list(self.unstarted):
            if frame.outer is None or (isinstance(site.place, Branch) and site.place.frame is frame):
                return site
        return None
