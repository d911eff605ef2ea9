"""An agent's background commands and subagents, as a person sees and stops them. A session serves as an agent."""

from typing import Any

from atomic.actors.requests import TaskView
from atomic.values.errors import InvalidInput
from atomic.values.secrets import hide_keys

_OUTPUT_CHARACTERS = 8000


def no_such_task(task_id: str) -> InvalidInput:
    """Return the error for an id that names no task."""
    return InvalidInput(f"There is no task {task_id!r}. Tasks do not outlast a pause, or their stage.")


def list_tasks(agent: Any, only: str | None = None) -> list[TaskView]:
    """Return the agent's tasks, or with `only` the one that has this id, which then includes its output.

    An external agent keeps its tasks to itself, and an agent of `None` has none.
    """
    found = []
    if commands := getattr(agent, "tasks", None):
        for task in commands.list():
            output = hide_keys(task.output.text())[-_OUTPUT_CHARACTERS:] if only == task.id else ""
            view = TaskView(
                id=task.id,
                kind="command",
                text=hide_keys(task.command),
                running=task.status == "running",
                outcome=task.outcome,
                output=output,
            )
            found.append(view)
    if subagents := getattr(agent, "subagents", None):
        for task in subagents.running:
            view = TaskView(id=task.id, kind="subagent", text=task.text, running=True, outcome="is running", output="")
            found.append(view)
    return [view for view in found if only in (None, view["id"])]


async def act_on_task(agent: Any, task_id: str, line: str | None) -> str:
    """Send a task a line, or with `None` cancel it. Return a sentence that says what was done."""
    found = list_tasks(agent, task_id)
    if not found:
        raise no_such_task(task_id)
    if found[0]["kind"] == "subagent":
        if line is not None:
            raise InvalidInput(f"{task_id} is a subagent, and takes no input.")
        agent.subagents.cancel(task_id)
        return f"{task_id} was cancelled."
    if line is None:
        cancelled = await agent.tasks.cancel(task_id)
        return f"{task_id} {cancelled.outcome}."
    await agent.tasks.feed(task_id, line + "\n")
    return f"{task_id} has the line."
