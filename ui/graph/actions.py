"""What the graph's keys do to a run, each after asking if it cannot be taken back or spends money."""

from atomic.ui.followed_run import FollowedRun
from atomic.ui.widgets.dialogs import Picker, Row, confirm
from atomic.ui.widgets.view import View
from atomic.values.errors import StaleSteps


async def pause(view: View, followed: FollowedRun) -> None:
    """Pause the run."""
    outcome = await followed.connection.acting.pause(followed.run_id)
    view.display.flash(outcome.message, "accent")


async def resume(view: View, followed: FollowedRun) -> None:
    """Resume the run."""
    outcome = await followed.connection.acting.resume(followed.run_id)
    view.display.flash(outcome.message, "accent")


async def quit_run(view: View, followed: FollowedRun) -> None:
    """Stop the run so that it can be resumed, if the user confirms that."""
    message = "Quit this run? The steps under way stop, and start again when it is resumed."
    if await view.ask(confirm(view.keys, "Quit", message)):
        outcome = await followed.connection.acting.quit(followed.run_id)
        view.display.flash(outcome.message, "accent")


async def fork(view: View, followed: FollowedRun, step: str) -> str | None:
    """Start a fork that runs a step and those after it again. Return its id, or `None` if the user would rather not."""
    name = followed.run.name_of(followed.run.nodes[step])
    message = f"Start a new run that runs {name} and the steps after it again, and reuses the others?"
    if not await view.ask(confirm(view.keys, "Fork", message)):
        return None
    runtime = followed.connection.acting
    try:
        return (await runtime.fork(followed.run_id, from_step=step)).run_id
    except StaleSteps as stale:
        rows = [Row("rerun", "Run those steps again"), Row("keep", "Keep their results")]
        picker = Picker(view.keys, "Fork", rows, str(stale).rpartition("\n")[0])  # The last line names options.
    picker.chosen = None
    choice = await view.ask(picker)
    if choice is None:
        return None
    forked = await runtime.fork(followed.run_id, from_step=step, rerun=choice == "rerun", keep_files=choice == "keep")
    return forked.run_id
