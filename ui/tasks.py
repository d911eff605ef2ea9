"""`/tasks`: a chat's background commands and subagents."""

import functools
from typing import TYPE_CHECKING

import trio

from atomic.ui.dialogs import Picker, Row, TextDialog, confirm
from atomic.ui.lines import Line
from atomic.ui.markdown import code
from atomic.values.terminal import one_line

if TYPE_CHECKING:
    from atomic.agent.tools.tasks import Task
    from atomic.control.session import Session
    from atomic.ui.chat import Chat


def _rows(session: "Session") -> list[Row]:
    commands = [Row(task.id, f"{task.id}  {one_line(task.command)}", task.outcome) for task in session.tasks.list()]
    return commands + [
        Row(task.id, one_line(task.text), f"{task.agent} is running") for task in session.subagents.running
    ]


async def inspect_tasks(chat: "Chat", _rest: str = "") -> None:
    """Inspect background commands and subagents."""
    if not (session := chat.session):
        return chat.tell("A live stage keeps its tasks to itself. Ask its agent about them, or pause it to stop them.")
    picker = Picker(chat.keys, "Tasks", _rows(session))
    picker.empty = "Nothing runs in the background."
    while chosen := await chat.ask(picker):
        if task := next((task for task in session.tasks.list() if task.id == chosen), None):
            await _inspect(chat, session, task)
        elif await chat.ask(confirm(chat.keys, "Subagent", "Cancel this subagent?")):
            session.subagents.cancel(chosen)
        picker.replace(_rows(session))


async def _inspect(chat: "Chat", session: "Session", task: "Task") -> None:
    live = [Row("input", "Send it a line"), Row("cancel", "Cancel it")]
    detail = Picker(chat.keys, task.id, [Row(None, "Back"), *(live if task.status == "running" else [])], task.command)
    drawn = functools.lru_cache(1)(code)

    def output(width: int) -> list[Line]:
        if task.status == "running":
            chat.app.terminal.refresh_in(0.25)
        return [[("muted", f"It {task.outcome}.")], *drawn(task.output.text(), "", width)[-max(3, chat.height - 14) :]]

    detail.details = output
    while action := await chat.ask(detail):
        if action == "input" and (line := await chat.ask(TextDialog(chat.keys, task.id, "Its input"))) is not None:
            await session.tasks.feed(task.id, line + "\n")
        elif action == "cancel" and await chat.ask(confirm(chat.keys, task.id, "Cancel this command?")):
            with trio.CancelScope(shield=True):
                await session.tasks.cancel(task.id)
            return
