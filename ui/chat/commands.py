"""The slash commands of the main chat. A command's docstring is its help."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Literal

from atomic.ui.chat import workflows
from atomic.ui.chat.cards import as_typed
from atomic.ui.chat.tasks import inspect_tasks
from atomic.ui.runs import ago
from atomic.ui.terminal.theme import BUILT_IN, theme_files
from atomic.ui.widgets.dialogs import Picker, Row, TextDialog, confirm
from atomic.values.checking import check
from atomic.values.errors import InvalidInput
from atomic.values.settings import agent_dir, read_config, write_config
from atomic.values.terminal import one_line

if TYPE_CHECKING:
    from atomic.ui.chat.main import MainChat

Command = Callable[["MainChat", str], Awaitable[None]]

_KEYS = {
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


def describe(command: Command) -> str:
    return (command.__doc__ or "").removesuffix(".")


async def model(chat: "MainChat", name: str) -> None:
    """Choose the model."""
    session = await chat.ready()
    if not name:
        if not (models := await session.workflows.list_models()):
            return await login(chat, "")
        rows = [Row(each["fullId"], each["fullId"], f"{each['contextWindow']:,} tokens") for each in models]
        rows.sort(key=lambda row: row.value != session.model)
        name = await chat.ask(Picker(chat.keys, "Model", rows, search=True))
    if name:
        await session.set_model(name)
        chat.read_facts()
        chat.tell(f"The model is now {session.model}.")


async def thinking(chat: "MainChat", level: str) -> None:
    """Set how hard the model thinks."""
    from atomic.models.providers import EFFORTS

    level = level or await chat.ask(Picker(chat.keys, "Thinking", [Row(each, each) for each in EFFORTS]))
    if level:
        await (await chat.ready()).set_thinking_level(check(level, Literal[EFFORTS], "The level"))
        chat.read_facts()


async def login(chat: "MainChat", name: str, why: str = "") -> None:
    """Keep a provider's API key."""
    from atomic.models.keys import auth_path, is_well_formed, store_key, variable

    session = await chat.ready()
    known = session.workflows.host.services.catalog.providers()
    names = [key for key, each in known.items() if not each.from_project and variable(each.api_key)]
    name = name.lower() or await chat.ask(Picker(chat.keys, "Log in", [Row(each, each) for each in names], why))
    if not name:
        return
    if name not in names:
        chat.composer.history[:] = chat.composer.history[:-1]  # It may be a key.
        return chat.tell(f"/login takes one of {', '.join(names)}, and then asks for the key.", "error")
    dialog = TextDialog(chat.keys, "Log in", f"Paste your API key for {name}.", secret=True)
    while (key := await chat.ask(dialog)) is not None and not is_well_formed(key := key.strip()):
        dialog.problem = "A key is one word of ASCII."
    if key:
        store_key(name, key)
        chat.tell(f"Saved the key for {name} in {auth_path()}.")
        chat.read_facts()


async def new(chat: "MainChat", _rest: str) -> None:
    """Start a new session."""
    await chat.switch(None)


async def resume(chat: "MainChat", selector: str) -> None:
    """Go back to an earlier session."""
    session = await chat.ready()

    async def rows() -> list[Row]:
        infos = [info for info in await session.library.list() if info.id != session.id]
        return [Row(info.id, one_line(info.title), ago(info.updated_at or 0), search=info.id) for info in infos]

    picker = Picker(chat.keys, "Sessions", await rows(), search=True)
    picker.empty = "No other session matches."
    picker.actions["ctrl+d"] = "delete", lambda chosen: picker.finish((chosen,))
    chosen = await session.library.find(selector) if selector else await chat.ask(picker)
    while isinstance(chosen, tuple):
        title = next(row.label for row in picker.rows if row.value == chosen[0])
        if await chat.ask(confirm(chat.keys, "Delete", f"Delete the session “{title}”? Its runs stay.")):
            await session.library.delete(chosen[0])
            picker.replace(await rows())
        chosen = await chat.ask(picker)
    if chosen:
        await chat.switch(chosen)


async def _entry(chat: "MainChat", title: str, rows: list[Row]) -> int | None:
    picker = Picker(chat.keys, title, rows, search=True)
    picker.chosen, picker.empty = max(0, len(rows) - 1), "No message matches."
    return await chat.ask(picker)  # type: ignore[no-any-return]


async def fork(chat: "MainChat", _rest: str) -> None:
    """Start a new session from an earlier message."""
    session = await chat.ready()
    own = [each for each in session.transcript() if each.role == "user" and not each.sender]
    if (
        entry := await _entry(chat, "Fork from", [Row(each.entry_id, one_line(as_typed(each.text))) for each in own])
    ) is not None:
        forked = await session.fork(entry)
        if await chat.switch(forked.id):
            chat.composer.set(as_typed(forked.text or ""))


async def tree(chat: "MainChat", _rest: str) -> None:
    """Go on from any point of this session."""
    session = await chat.ready()
    rows = [
        Row(
            each.entry_id,
            f"{'❯' if each.role == 'user' else '  ●'} {one_line(as_typed(each.text))}",
            style="muted" * (not each.active),
        )
        for each in session.tree()
        if each.role in ("user", "assistant") and each.text
    ]
    if (entry := await _entry(chat, "Go on from", rows)) is not None:
        text = await session.navigate(entry)
        chat.reread()
        chat.composer.set(as_typed(text or "") or chat.composer.text)


async def compact(chat: "MainChat", query: str) -> None:
    """Shrink the context, keeping what mentions your words."""
    try:
        if not await (await chat.ready()).compact(query):
            chat.tell("There is nothing to compact yet.")
    finally:
        chat.transcript.activity = None


async def reload(chat: "MainChat", _rest: str) -> None:
    """Read workflows, skills, extensions, keys and themes again."""
    await (await chat.ready()).reload()
    chat.workflow_names = None
    chat.app.configure()
    chat.tell("Reloaded.")


async def name(chat: "MainChat", text: str) -> None:
    """Name this session."""
    if not text:
        raise InvalidInput("Give the name: /name TEXT")
    await (await chat.ready()).set_name(text)
    chat.tell(f"This session is now “{text}”.")


async def theme(chat: "MainChat", chosen: str) -> None:
    """Choose the colours."""
    names = [*BUILT_IN, *theme_files(chat.app.resource_folders())]
    if chosen := chosen or await chat.ask(Picker(chat.keys, "Theme", [Row(each, each) for each in names])):
        chat.app.use_theme(chosen)
        path = agent_dir() / "settings.json"
        write_config(path, read_config(path) | {"theme": chosen})


async def copy(chat: "MainChat", _rest: str) -> None:
    """Copy the last answer."""
    answers = [block.text for block in chat.transcript.blocks if block.role == "assistant"]
    if not answers:
        raise InvalidInput("There is no answer to copy yet.")
    chat.app.copy(answers[-1])


async def help_(chat: "MainChat", _rest: str) -> None:
    """List the commands and keys."""
    keys = [(chat.keys.label(action), does) for action, does in _KEYS.items() if chat.keys.label(action)]
    rows = [*((f"/{name}", describe(each)) for name, each in COMMANDS.items()), *keys, ("ctrl+x", "Go up a level")]
    chat.tell("\n".join(f"{name}\t{does}" for name, does in rows), "table")


async def quit_(chat: "MainChat", _rest: str) -> None:
    """Leave Atomic."""
    await chat.app.leave()


COMMANDS: dict[str, Command] = {
    "workflow": workflows.workflow,
    "workflows": workflows.history,
    **{each.__name__: each for each in (model, thinking, new, resume, fork, tree, compact, name, copy, reload, theme)},
    "tasks": inspect_tasks,
    "login": login,
    "help": help_,
    "quit": quit_,
}
