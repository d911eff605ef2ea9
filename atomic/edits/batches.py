"""Finds the rows of a batch whose results are, or would be, those of an earlier version of its workflow."""

from typing import Any

from atomic.actors.journal_writer import in_thread, read_state
from atomic.authoring.definition import Workflow
from atomic.control.host import Host
from atomic.edits.judging import judge
from atomic.edits.source import Source, differs_in_meaning
from atomic.edits.versions import Versions
from atomic.journal.code_events import Code
from atomic.journal.state import RunState


class EarlierRows:
    """Collects the runs of a batch that last ran on other source than today's."""

    def __init__(self, host: Host, workflow: Workflow[Any]) -> None:
        self._host = host
        self._today = host.feature(Versions).source_of(workflow)
        self._finished: dict[Code, int] = {}
        """How many finished rows each version has."""
        self._unfinished: dict[Code, list[str]] = {}

    def add(self, state: RunState, *, finished: bool) -> None:
        """Note a row's run. This may be called from a thread."""
        code = state.code.current
        if code is None or self._today is None or code.files == self._today.code.files:
            return
        if finished:
            self._finished[code] = self._finished.get(code, 0) + 1
        else:
            self._unfinished.setdefault(code, []).append(state.run_id)

    async def count(self) -> int:
        """Return how many rows have finished on code that has since changed, or would go on with such code."""
        count = 0
        for code in self._finished.keys() | self._unfinished.keys():
            assert self._today
            if not await self._has_changed(code, self._today):
                continue
            count += self._finished.get(code, 0)
            for run_id in self._unfinished.get(code, ()):
                state = await in_thread(read_state, self._host.store, run_id)
                if (await judge(self._host, state)).reason:
                    count += 1
        return count

    async def _has_changed(self, code: Code, today: Source) -> bool:
        """Return whether today's source differs from a version in more than comments and layout."""
        if code.hash == today.hash:
            return False
        if len(code.files) != len(today.code.files):
            return True
        stored = await self._host.feature(Versions).contents_of(code)
        return any(
            old.content not in stored or differs_in_meaning(old.path, stored[old.content], today.contents[new.content])
            for old, new in zip(code.files, today.code.files, strict=True)
            if old.content != new.content
        )
