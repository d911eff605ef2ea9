"""The slash commands of the main chat. Each is a function of the chat and the text after the command's name."""

from collections.abc import Sequence
from typing import Literal

from atomic.ui.chat import memory, workflows
from atomic.ui.chat.cards import as_typed
from atomic.ui.chat.main import MainChat, SlashCommand
from atomic.ui.chat.tasks import TASKS_DESCRIPTION, inspect_tasks
from atomic.ui.runs import ago
from atomic.ui.widgets.dialogs import Deletion, Picker, Row, TextDialog, confirm
from atomic.ui.widgets.view import View
from atomic.values.checking import check
from atomic.values.errors import InvalidInput
from atomic.values.records import Json
from atomic.values.terminal import one_line

_KEYS_IN_HELP = {
    "tui.input.submit": "Send, or steer a busy agent",
    "tui.input.newLine": "New line",
    "app.message.followUp": "Queue a follow-up",
    "app.message.dequeue": "Take the queue back",
    "app.interrupt": "Stop the agent",
    "app.tools.expand": "Expand tool cards",
    "app.thinking.toggle": "Show thinking",
    "app.editor.external": "Edit in $EDITOR",
    "app.workflows.open": "Open the active run's graph",
    "app.exit": "Leave",
}


async def pick_model(view: View, models: Sequence[Json], current: str | None) -> str | None:
    """Return the name of the model that the user picks. The current one comes first."""
    rows = [Row(model["fullId"], model["fullId"], f"{model['contextWindow']:,} tokens") for model in models]
    rows.sort(key=lambda row: row.value != current)
    name: str | None = await view.ask(Picker(view.keys, "Model", rows, search=True))
    return name


async def _choose_model(chat: MainChat, name: str) -> None:
    session = await chat.ready()
    if not name:
        models = await session.workflows.list_models()
        if not models:
            await log_in(chat, "")
            return
        name = await pick_model(chat, models, session.model) or ""
    if name:
        await session.set_model(name)
        await _remember_model(chat)
        chat.update_facts()
        chat.tell(f"The model is now {session.model}.")


async def _choose_thinking_level(chat: MainChat, level: str) -> None:
    from atomic.models.providers import EFFORTS  # Models load after the first frame.

    if not level:
        level = await chat.ask(Picker(chat.keys, "Thinking", [Row(effort, effort) for effort in EFFORTS]))
    if level:
        session = await chat.ready()
        await session.set_thinking_level(check(level, Literal[EFFORTS], "The level"))
        await _remember_model(chat)
        chat.update_facts()


async def _remember_model(chat: MainChat) -> None:
    session = await chat.ready()
    if session.model:
        effort = f":{session.thinking_level}" if session.thinking_level else ""
        memory.remember_model(session.workflows.settings, session.model + effort)


async def log_in(chat: MainChat, provider: str) -> None:
    """Ask for a provider's API key, and store it. Without a provider, ask which one first."""
    from atomic.models.keys import auth_path, is_well_formed, store_key  # Models load after the first frame.

    providers = (await chat.ready()).workflows.key_providers()
    provider = provider.lower()
    if not provider:
        provider = await chat.ask(Picker(chat.keys, "Log in", [Row(name, name) for name in providers]))
    if not provider:
        return
    if provider not in providers:
        del chat.composer.history[-1:]  # What the user typed may be a key.
        chat.tell(f"/login takes one of {', '.join(providers)}, and then asks for the key.", "error")
        return
    dialog = TextDialog(chat.keys, "Log in", f"Paste your API key for {provider}.", secret=True)
    key = await chat.ask(dialog)
    while key is not None and not is_well_formed(key.strip()):
        dialog.problem = "A key is one word of ASCII."
        key = await chat.ask(dialog)
    if key and key.strip():
        store_key(provider, key.strip())
        chat.tell(f"Saved the key for {provider} in {auth_path()}.")
        chat.update_facts()
        if (await chat.ready()).is_external:
            chat.tell("/new starts a chat with its model.")


async def _start_session(chat: MainChat, _arguments: str) -> None:
    await chat.switch_session(None)


async def resume_session(chat: MainChat, selector: str) -> None:
    """Switch to the stored session that the selector names, or without one, to the one that the user picks."""
    session = await chat.ready()
    session_id = await session.library.find(selector) if selector else await _pick_session(chat)
    if session_id:
        await chat.switch_session(session_id)


async def _pick_session(chat: MainChat) -> str | None:
    """Return the id of the session that the user picks. The user may delete others on the way."""
    session = await chat.ready()

    async def read_rows() -> list[Row]:
        others = [info for info in await session.library.list() if info.id != session.id]
        return [Row(info.id, one_line(info.title), ago(info.updated_at or 0), search=info.id) for info in others]

    picker = Picker(chat.keys, "Sessions", await read_rows(), search=True)
    picker.empty = "No other session matches."
    picker.deletable = True
    while True:
        chosen: str | Deletion | None = await chat.ask(picker)
        if not isinstance(chosen, Deletion):
            return chosen
        if await chat.ask(confirm(chat.keys, "Delete", f"Delete the session “{chosen.row.label}”? Its runs stay.")):
            await session.library.delete(chosen.row.value)
            picker.replace(await read_rows())


async def _pick_message(chat: MainChat, title: str, rows: list[Row]) -> int | None:
    """Return the entry id of the message that the user picks. The choice starts at the latest."""
    picker = Picker(chat.keys, title, rows, search=True)
    picker.chosen = max(0, len(rows) - 1)
    picker.empty = "No message matches."
    entry_id: int | None = await chat.ask(picker)
    return entry_id


async def _fork_session(chat: MainChat, _arguments: str) -> None:
    session = await chat.ready()
    own = [entry for entry in session.transcript() if entry.role == "user" and not entry.sender]
    rows = [Row(entry.entry_id, one_line(as_typed(entry.text))) for entry in own]
    entry_id = await _pick_message(chat, "Fork from", rows)
    if entry_id is None:
        return
    forked = await session.fork(entry_id)
    if await chat.switch_session(forked.id):
        chat.composer.set(as_typed(forked.text or ""))


async def _navigate_tree(chat: MainChat, _arguments: str) -> None:
    session = await chat.ready()
    rows = []
    for entry in session.tree():
        if entry.role in ("user", "assistant") and entry.text:
            mark = "❯" if entry.role == "user" else "  ●"
            label = f"{mark} {one_line(as_typed(entry.text))}"
            rows.append(Row(entry.entry_id, label, style="" if entry.active else "muted"))
    entry_id = await _pick_message(chat, "Go on from", rows)
    if entry_id is None:
        return
    text = await session.navigate(entry_id)
    chat.reload_transcript()
    chat.composer.set(as_typed(text or "") or chat.composer.text)


async def _compact(chat: MainChat, query: str) -> None:
    session = await chat.ready()
    try:
        if not await session.compact(query):
            chat.tell("There is nothing to compact yet.")
    finally:
        if chat.conversation:
            chat.conversation.status.activity = "idle"  # A compaction that fails has no event for its end.


async def _reload(chat: MainChat, _arguments: str) -> None:
    session = await chat.ready()
    await session.reload()
    chat.workflow_descriptions = None
    chat.preferences.load()
    chat.tell("Reloaded.")


async def _name_session(chat: MainChat, name: str) -> None:
    if not name:
        raise InvalidInput("Give the name: /name TEXT")
    session = await chat.ready()
    await session.set_name(name)
    chat.tell(f"This session is now “{name}”.")


async def _choose_theme(chat: MainChat, name: str) -> None:
    if not name:
        name = await chat.ask(Picker(chat.keys, "Theme", [Row(each, each) for each in chat.preferences.theme_names()]))
    if name:
        chat.preferences.choose_theme(name)


async def _copy_answer(chat: MainChat, _arguments: str) -> None:
    answers = [block.text for block in chat.transcript.blocks if block.role == "assistant"]
    if not answers:
        raise InvalidInput("There is no answer to copy yet.")
    chat.display.copy(answers[-1])


async def _show_help(chat: MainChat, _arguments: str) -> None:
    rows = [(f"/{name}", command.description) for name, command in chat.commands.items()]
    rows += [("@", "Search the project's files"), ("!", "Run a shell command. With !!, the agent is not told")]
    rows += [(chat.keys.label(action), does) for action, does in _KEYS_IN_HELP.items() if chat.keys.label(action)]
    rows.append(("ctrl+x", "Go up a level"))
    chat.tell("\n".join(f"{name}\t{does}" for name, does in rows), "table")


async def _quit(chat: MainChat, _arguments: str) -> None:
    await chat.leaving.leave()


COMMANDS = {
    "workflow": SlashCommand("Run, watch and control workflows", workflows.run_command, workflows.completions),
    "workflows": SlashCommand("Resume, inspect or delete earlier runs", workflows.resume_or_inspect),
    "model": SlashCommand("Choose the model", _choose_model),
    "thinking": SlashCommand("Set how hard the model thinks", _choose_thinking_level),
    "new": SlashCommand("Start a new session", _start_session),
    "clear": SlashCommand("The same as /new", _start_session),
    "resume": SlashCommand("Go back to an earlier session", resume_session),
    "fork": SlashCommand("Start a new session from an earlier message", _fork_session),
    "tree": SlashCommand("Go on from any point of this session", _navigate_tree),
    "compact": SlashCommand("Shrink the context, keeping what mentions your words", _compact),
    "name": SlashCommand("Name this session", _name_session),
    "copy": SlashCommand("Copy the last answer", _copy_answer),
    "reload": SlashCommand("Read workflows, skills, extensions, keys and themes again", _reload),
    "theme": SlashCommand("Choose the colours", _choose_theme),
    "tasks": SlashCommand(TASKS_DESCRIPTION, inspect_tasks),
    "login": SlashCommand("Keep a provider's API key", log_in),
    "help": SlashCommand("List the commands and keys", _show_help),
    "quit": SlashCommand("Leave Atomic", _quit),
    "exit": SlashCommand("The same as /quit", _quit),
}
