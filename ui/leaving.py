"""What becomes of this process's runs when the user leaves, or switches session."""

from typing import TYPE_CHECKING

import trio

from atomic.ui.runs import Tracked
from atomic.ui.widgets.dialogs import Picker, Row

if TYPE_CHECKING:
    from atomic.ui.app import App


def _hosted(app: "App") -> list[str]:
    return list(app.runtime.host.runs.value) if app.local else []


async def quit_runs(app: "App") -> None:
    run_ids = _hosted(app)
    async with trio.open_nursery() as nursery:
        for run_id in run_ids:
            nursery.start_soon(app.acting().quit, run_id)
    app.farewell += [f"Continue with: atomic resume {run_id[:8]}" for run_id in run_ids]


async def settle_runs(app: "App", title: str) -> bool:
    """Asks whether to quit or detach them. False if the user would rather stay."""
    if not (count := len(_hosted(app))):
        return True
    them = "it" if count == 1 else "them"
    rows = [
        Row("quit", f"Quit {them}", below="/workflows resumes later."),
        Row("detach", f"Keep {them} running", below="In another process. Steps under way restart there."),
        Row(None, "Stay"),
    ]
    message = "A run is still live." if count == 1 else f"{count} runs are still live."
    if not (choice := await app.view.ask(Picker(app.keys, title, rows, message))):
        return False
    for run_id in _hosted(app) if choice == "detach" else ():
        if Tracked(await app.runtime.get_run(run_id)).status in ("running", "waiting"):
            await app.runtime.acting_as("program").quit(run_id)
            await app.options.detach(app.runtime, run_id)
            app.farewell.append(f"Still running. Watch it with: atomic connect {run_id[:8]}")
    await quit_runs(app)
    return True
