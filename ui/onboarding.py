"""What a start may have to settle first: trust, a model, and interrupted runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from atomic.ui.chat import commands, workflows
from atomic.ui.widgets.dialogs import Picker, Row, confirm
from atomic.ui.widgets.view import View
from atomic.values.settings import agent_dir, find_project, read_config, set_trusted

if TYPE_CHECKING:
    from atomic.ui.chat.main import MainChat


async def trust(view: View) -> None:
    """Asked before the runtime opens, which reads the project's settings. Escape leaves it for the next start."""
    project = find_project(Path.cwd().resolve())
    folder = project / ".atomic"
    if project == Path.home().resolve() or str(project) in read_config(agent_dir() / "trust.json"):
        return
    if folder.is_dir() and any(folder.iterdir()):
        dialog = confirm(view.keys, "Trust this project?", str(project), "Yes, load it", "No, go on without it")
        dialog.heading = ["Its .atomic folder may hold workflows, extensions and settings, which run with your rights."]
        if (answer := await view.ask(dialog)) is not None:
            set_trusted(project, answer)


async def begin(chat: "MainChat") -> None:
    session, options = await chat.ready(), chat.app.options
    if session.model is None and not await session.workflows.list_models():
        await chat.until_not_typing()
        await commands.login(chat, "", "No model is set up yet. Whose API key do you have?")
        if session.model is None:
            chat.tell(f"To chat, use /login, or add a server to {agent_dir() / 'models.json'}.")
    if options.pick_session:
        await commands.resume(chat, "")
    await _interrupted(chat)
    if options.prompt:
        chat.submit(options.prompt)


async def _interrupted(chat: "MainChat") -> None:
    runtime = (await chat.ready()).workflows
    policy = runtime.host.settings.get("resumeInFlight", Literal["ask", "auto", "never"], "ask")
    if policy == "never" or not (run_ids := await runtime.interrupted()):
        return
    choice = "all"
    if policy == "ask":
        one = len(run_ids) == 1
        rows = [
            Row("all", "Resume it" if one else "Resume them all"),
            Row("pick", "See the runs"),
            Row(None, "Not now"),
        ]
        message = f"{'A run was' if one else f'{len(run_ids)} runs were'} cut off. Finished steps are not repeated."
        picker = Picker(chat.keys, "Interrupted", rows, message)
        runs = [await runtime.get_run(run_id) for run_id in run_ids[:5]]
        picker.details = lambda _width: [[("", run.name), ("muted", f"  {run.run_id[:8]}")] for run in runs]
        await chat.until_not_typing()
        choice = await chat.ask(picker)
    if choice == "all":
        await runtime.recover()
    elif choice == "pick":
        await workflows.history(chat, "")
