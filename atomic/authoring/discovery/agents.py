"""Checks the agent that a workflow is written for. Its file cannot, because the settings may add agents."""

from typing import Any

from atomic.authoring.definition import Workflow
from atomic.values.errors import InvalidInput
from atomic.values.settings import Settings


def agent_problem(workflow: Workflow[Any], settings: Settings) -> str | None:
    """Return what is wrong with the workflow's agent, with the nearest name if there is no such agent."""
    if workflow.agent is None:
        return None
    from atomic.agent.external.table import check_agent  # Most workflows name no agent.

    try:
        check_agent(settings, workflow.agent)
    except InvalidInput as error:
        return f"Workflow {workflow.name!r} cannot run in the agent that it is written for. {error}"
    return None
