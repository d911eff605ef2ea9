"""What the app may have to settle when it starts: trust, a model, and interrupted runs."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

from atomic.agent.resources.documents import shared_resource_folders
from atomic.ui.chat import commands, workflows
from atomic.ui.chat.main import MainChat
from atomic.ui.widgets.dialogs import Picker, Row, confirm
from atomic.ui.widgets.view import View
from atomic.values.settings import agent_dir, find_project, read_config, set_trusted, write_config

_INTERRUPTED_SHOWN = 5


async def ask_for_trust(view: View) -> None:
    """Ask whether to load a new project's own files. Escape leaves the question for the next start.

    This comes before the runtime opens, since that reads the project's settings.
    """
    project = find_project(Path.cwd().resolve())
    if project == Path.home().resolve() or str(project) in read_config(agent_dir() / "trust.json"):
        return
    folder = project / ".atomic"
    warnings = [f"Its {each.name} folder holds instructions for agents." for each in shared_resource_folders(project)]
    if folder.is_dir() and any(folder.iterdir()):
        warnings.append("Its .atomic folder may hold workflows, extensions and settings, which run with your rights.")
    if not warnings:
        return
    dialog = confirm(view.keys, "Trust this project?", str(project), yes="Yes, load it", no="No, go on without it")
    dialog.heading = [*warnings]
    trusted = await view.ask(dialog)
    if trusted is not None:
        set_trusted(project, trusted)


async def begin(chat: MainChat, reopen: Callable[[], None]) -> None:
    """Once the first session is open, ask what is still needed, and then send any prompt from the command line.

    `reopen` closes the runtime and opens one with the settings as they then are, after which this is called again.
    """
    session = await chat.ready()
    if session.model is None and not await session.workflows.list_models():
        await chat.until_not_typing()
        if await _ask_for_model(chat):
            reopen()
            return
        if session.model is None:
            chat.tell(f"To chat, use /login, or add a server to {agent_dir() / 'models.json'}.")
    if chat.options.pick_session:
        await commands.resume_session(chat, "")
    await _offer_interrupted_runs(chat)
    if chat.options.prompt:
        chat.submit(chat.options.prompt)


async def _ask_for_model(chat: MainChat) -> bool:
    """Offer the external agents that are installed, and the providers. Return whether an agent became the default."""
    from atomic.agent.external.table import agent_names, vendor_for  # Agents load after the first frame.

    runtime = (await chat.ready()).workflows
    vendors = [vendor_for(runtime.settings, name) for name in agent_names(runtime.settings)]
    installed = [Row(vendor, vendor.name, "installed, with its own login") for vendor in vendors if vendor.program()]
    providers = [Row(name, name, "API key" if installed else "") for name in runtime.key_providers()]
    question = "Use an agent that you have, or an API key?" if installed else "Whose API key do you have?"
    chosen = await chat.ask(Picker(chat.keys, "Log in", installed + providers, f"No model is set up yet. {question}"))
    if isinstance(chosen, str):
        await commands.log_in(chat, chosen)
    elif chosen and await chat.leaving.settle_runs("Use this agent"):
        path = agent_dir() / "settings.json"
        write_config(path, read_config(path) | {"defaultAgent": chosen.name})
        chat.tell(f"Stages and this chat now use {chosen.name}. That is the setting defaultAgent in {path}.")
        return True
    return False


async def _offer_interrupted_runs(chat: MainChat) -> None:
    runtime = (await chat.ready()).workflows
    policy = runtime.settings.get("resumeInFlight", Literal["ask", "auto", "never"], "ask")
    if policy == "never":
        return
    run_ids = await runtime.interrupted()
    if not run_ids:
        return
    choice = await _ask_about_interrupted(chat, run_ids) if policy == "ask" else "all"
    if choice == "all":
        await runtime.recover()
    elif choice == "pick":
        await workflows.resume_or_inspect(chat, "")


async def _ask_about_interrupted(chat: MainChat, run_ids: list[str]) -> object:
    """Return `all`, `pick` or `None`, for which of the runs the user wants resumed."""
    if len(run_ids) == 1:
        message = "A run was cut off."
        resume_all = "Resume it"
    else:
        message = f"{len(run_ids)} runs were cut off."
        resume_all = "Resume them all"
    rows = [Row("all", resume_all), Row("pick", "See the runs"), Row(None, "Not now")]
    picker = Picker(chat.keys, "Interrupted", rows, f"{message} Finished steps are not repeated.")
    runs = [await chat.connection.runtime.get_run(run_id) for run_id in run_ids[:_INTERRUPTED_SHOWN]]
    picker.details = lambda _width: [[("", run.name), ("muted", f"  {run.run_id[:8]}")] for run in runs]
    await chat.until_not_typing()
    return await chat.ask(picker)
