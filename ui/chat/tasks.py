"""`/tasks`: a chat's background commands and subagents."""

import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable

import trio

from atomic.actors.requests import TaskView
from atomic.ui.chat.view import ChatScreen
from atomic.ui.terminal.lines import Line
from atomic.ui.widgets.dialogs import Picker, Row, TextDialog, confirm
from atomic.ui.widgets.markdown import code
from atomic.values.terminal import one_line

TASKS_DESCRIPTION = "Inspect background commands and subagents"
_POLL_SECONDS = 0.25


async def inspect_tasks(chat: ChatScreen, _arguments: str = "") -> None:
    """List the chat's background tasks, and open each that the user picks."""
    picker = Picker(chat.keys, "Tasks", [])
    picker.empty = "Nothing runs in the background."
    known: dict[str, TaskView] = {}

    async def read() -> None:
        tasks = await chat.list_tasks()
        known.update({task["id"]: task for task in tasks})
        picker.replace([Row(task["id"], f"{task['id']}  {one_line(task['text'])}", task["outcome"]) for task in tasks])

    async with _polling(chat, read):
        while task_id := await chat.ask(picker):
            await _inspect(chat, known[task_id])


async def _inspect(chat: ChatScreen, task: TaskView) -> None:
    """Show a task's output as it comes, and let the user send it input or cancel it."""
    task_id = task["id"]
    picker = Picker(chat.keys, task_id, [], task["text"])
    draw_output = functools.lru_cache(1)(code)

    async def read() -> None:
        nonlocal task
        found = await chat.list_tasks(task_id)
        task = found[0] if found else {**task, "running": False, "outcome": "has ended"}
        rows = [Row("", "Back")]
        if task["running"] and task["kind"] == "command":
            rows.append(Row("input", "Send it a line"))
        if task["running"]:
            rows.append(Row("cancel", "Cancel it"))
        picker.replace(rows)

    def details(width: int) -> list[Line]:
        rows: list[Line] = [[("muted", f"It {task['outcome']}.")]]
        if task["output"]:
            rows += draw_output(task["output"], "", width)[-max(3, chat.height - 14) :]
        return rows

    picker.details = details
    async with _polling(chat, read):
        while action := await chat.ask(picker):
            if action == "input":
                line = await chat.ask(TextDialog(chat.keys, task_id, "Its input"))
                if line is not None:
                    await chat.act_on_task(task_id, line)
            elif await chat.ask(confirm(chat.keys, task_id, f"Cancel this {task['kind']}?")):
                await chat.act_on_task(task_id, None)
                break


@contextlib.asynccontextmanager
async def _polling(chat: ChatScreen, read: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
    """Call `read` now, and again and again while the block lasts.

    There is nothing to follow here: a background task's output is neither committed nor streamed.
    """

    async def poll() -> None:
        while True:
            await trio.sleep(_POLL_SECONDS)
            await read()
            chat.display.refresh()

    await read()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(poll)
        yield
        nursery.cancel_scope.cancel()
