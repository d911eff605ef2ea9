"""Turns a call of the `subagent` tool into a task, with what the agent's definition adds and takes away."""

import attrs

from atomic.agent.entries import SubagentTask
from atomic.agent.resources.agent_definitions import AgentDefinition, model_for
from atomic.agent.services import Services
from atomic.agent.tools.protocol import ToolError
from atomic.models.catalog import AUTO, split_effort
from atomic.values.spelling import did_you_mean


def with_definition(task: SubagentTask, services: Services, parent_model: str | None) -> SubagentTask:
    """Return a task as the definition of its agent has it, and report what of that file has no effect.

    Raises `ToolError` if there is no such agent.
    """
    resources = services.resources
    documents = resources.documents
    definition = documents.agents.get(task.agent)
    if definition is None:
        if task.agent != "general":
            suggestion = did_you_mean(task.agent, ["general", *documents.agents])
            raise ToolError(f"There is no agent {task.agent!r}.{suggestion}")
        return task

    warnings = list(definition.warnings)
    if absent := definition.tools.unmatched(task.tools):
        warnings.append(f"The subagent runs without these tools, which it cannot be given: {', '.join(absent)}.")
    if missing := [name for name in definition.skills if name not in documents.skills]:
        warnings.append(f"These skills were not found: {', '.join(missing)}.")
    model = _model_of(definition, services, parent_model)
    if definition.model and model is None:
        warnings.append(f"No model like {definition.model!r} is available, so the subagent uses its parent's.")
    resources.warn(definition.path, warnings)

    skills = [documents.skills[name].as_skill() for name in definition.skills if name in documents.skills]
    return attrs.evolve(
        task,
        tools=definition.tools.narrowed(task.tools),
        system="\n\n".join([definition.body, *skills]),
        model=None if model == parent_model else model,
        effort=definition.effort,
        max_turns=definition.max_turns,
    )


def _model_of(definition: AgentDefinition, services: Services, parent_model: str | None) -> str | None:
    """Return the model that a definition names. Atomic's own names stand as they are, so that a mistake is an error."""
    written = definition.model
    if written is None or written == AUTO:
        return written
    available = [info.full_id for info in services.catalog.available()]
    name, effort = split_effort(written)
    provider, slash, _ = name.partition("/")
    if name in available or (slash and provider.lower() in services.catalog.providers()):
        return written
    model = model_for(name, available, parent_model)
    return f"{model}:{effort}" if model and effort else model
