"""What becomes of this process's runs when the user leaves, or switches session."""

import trio

from atomic.ui.connection import RuntimeHandle
from atomic.ui.options import Options
from atomic.ui.runs import TrackedRun
from atomic.ui.widgets.dialogs import Picker, Row
from atomic.ui.widgets.stack import ViewStack


class Leaving:
    """Quits or detaches the runs of this process, as the user chooses."""

    def __init__(self, views: ViewStack, connection: RuntimeHandle, options: Options) -> None:
        self._views = views
        self._connection = connection
        self._detach = options.detach
        self._asking = False
        self.exit_messages: list[str] = []
        """What to print once the terminal is given back."""

    async def leave(self) -> None:
        """End the app, unless it has live runs and the user would rather stay."""
        if self._asking:
            return
        self._asking = True
        try:
            if await self.settle_runs("Leave"):
                self._views.close()
        finally:
            self._asking = False

    async def settle_runs(self, title: str) -> bool:
        """Ask whether to quit or detach the live runs, and do so. Return false if the user would rather stay."""
        count = len(self._hosted_runs())
        if count == 0:
            return True
        them = "it" if count == 1 else "them"
        rows = [
            Row("quit", f"Quit {them}", below="/workflows resumes later."),
            Row("detach", f"Keep {them} running", below="In another process. Steps under way restart there."),
            Row(None, "Stay"),
        ]
        message = "A run is still live." if count == 1 else f"{count} runs are still live."
        choice = await self._views.top.ask(Picker(self._views.keys, title, rows, message))
        if choice is None:
            return False
        if choice == "detach":
            await self._detach_runs()
        await self.quit_runs()
        return True

    async def quit_runs(self) -> None:
        """Quit every run of this process, so that each can be resumed later."""
        run_ids = self._hosted_runs()
        async with trio.open_nursery() as nursery:
            for run_id in run_ids:
                nursery.start_soon(self._connection.acting.quit, run_id)
        self.exit_messages += [f"Continue with: atomic resume {run_id[:8]}" for run_id in run_ids]

    async def _detach_runs(self) -> None:
        runtime = self._connection.runtime
        for run_id in self._hosted_runs():
            run = TrackedRun(await runtime.get_run(run_id))
            if run.status in ("running", "waiting") and not run.is_held:
                await runtime.acting_as("program").quit(run_id)
                await self._detach(runtime, run_id)
                self.exit_messages.append(f"Still running. Watch it with: atomic connect {run_id[:8]}")

    def _hosted_runs(self) -> list[str]:
        runtime = self._connection.local
        return runtime.hosted_runs() if runtime else []
