"""An agent's background commands and subagents, as a person sees and stops them. A session serves as an agent."""

from typing import Any

from atomic.actors.requests import TaskView
from atomic.values.errors import InvalidInput
from atomic.values.secrets import hide_keys

_MOST_OUTPUT = 8000


def list_tasks(agent: Any, only: str | None = None) -> list[TaskView]:
    """Only a task that is asked for by its id has its output. An external agent keeps its tasks to itself."""
    commands, subagents = getattr(agent, "tasks", None), getattr(agent, "subagents", None)
    found = [
        TaskView(
            id=task.id,
            kind="command",
            text=hide_keys(task.command),
            running=task.status == "running",
            outcome=task.outcome,
            output=hide_keys(task.output.text())[-_MOST_OUTPUT:] if only == task.id else "",
        )
        for task in (commands.list() if commands else ())
    ]
    found += [
        TaskView(id=task.id, kind="subagent", text=task.text, running=True, outcome="is running", output="")
        for task in (subagents.running if subagents else ())
    ]
    return [task for task in found if only in (None, task["id"])]


async def act_on_task(agent: Any, task_id: str, line: str | None) -> str:
    """Sends it a line, or with none, cancels it. Returns what was done."""
    if not (found := list_tasks(agent, task_id)):
        raise InvalidInput(f"There is no task {task_id!r}. Tasks do not outlast a pause, or their stage.")
    if found[0]["kind"] == "subagent":
        if line is not None:
            raise InvalidInput(f"{task_id} is a subagent, and takes no input.")
        agent.subagents.cancel(task_id)
        return f"{task_id} was cancelled."
    if line is None:
        return f"{task_id} {(await agent.tasks.cancel(task_id)).outcome}."
    await agent.tasks.feed(task_id, line + "\n")
    return f"{task_id} has the line."
