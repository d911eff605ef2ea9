"""`/tasks`: a chat's background commands and subagents."""

import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING

import trio

from atomic.actors.requests import TaskView
from atomic.ui.terminal.lines import Line
from atomic.ui.widgets.dialogs import Picker, Row, TextDialog, confirm
from atomic.ui.widgets.markdown import code
from atomic.values.terminal import one_line

if TYPE_CHECKING:
    from atomic.ui.chat.view import Chat

_POLL = 0.25


@contextlib.asynccontextmanager
async def _kept_fresh(chat: "Chat", read: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
    async def poll() -> None:
        while True:
            await trio.sleep(_POLL)
            await read()
            chat.app.refresh()

    await read()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(poll)
        yield
        nursery.cancel_scope.cancel()


async def inspect_tasks(chat: "Chat", _rest: str = "") -> None:
    """Inspect background commands and subagents."""
    picker = Picker(chat.keys, "Tasks", [])
    picker.empty = "Nothing runs in the background."
    tasks: dict[str, TaskView] = {}

    async def read() -> None:
        now = {task["id"]: task for task in await chat.tasks()}
        tasks.update(now)
        picker.replace([Row(id, f"{id}  {one_line(task['text'])}", task["outcome"]) for id, task in now.items()])

    async with _kept_fresh(chat, read):
        while chosen := await chat.ask(picker):
            await _inspect(chat, tasks[chosen])


async def _inspect(chat: "Chat", task: TaskView) -> None:
    name, drawn = task["id"], functools.lru_cache(1)(code)
    detail = Picker(chat.keys, name, [], task["text"])

    async def read() -> None:
        nonlocal task
        gone: TaskView = {**task, "running": False, "outcome": "has ended"}
        task = next(iter(await chat.tasks(name)), gone)
        live = [*[Row("input", "Send it a line")] * (task["kind"] == "command"), Row("cancel", "Cancel it")]
        detail.replace([Row("", "Back"), *(live if task["running"] else [])])

    def output(width: int) -> list[Line]:
        rows = drawn(task["output"], "", width)[-max(3, chat.height - 14) :] if task["output"] else []
        return [[("muted", f"It {task['outcome']}.")], *rows]

    detail.details = output
    async with _kept_fresh(chat, read):
        while action := await chat.ask(detail):
            if action == "input" and (line := await chat.ask(TextDialog(chat.keys, name, "Its input"))) is not None:
                await chat.act_on_task(name, line)
            elif action == "cancel" and await chat.ask(confirm(chat.keys, name, f"Cancel this {task['kind']}?")):
                await chat.act_on_task(name, None)
                break
