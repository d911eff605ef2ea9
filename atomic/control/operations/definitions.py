"""Operations on what can be run: workflows and models."""

from typing import Any

import attrs

from atomic.authoring.definition import Workflow
from atomic.authoring.inputs import Parameter
from atomic.control.caller import Caller
from atomic.control.host import Host
from atomic.control.operations.declaring import WorkflowName, operation
from atomic.journal.codec import as_json
from atomic.values.budget import Budget
from atomic.values.checking import json_schema
from atomic.values.errors import InvalidInput
from atomic.values.records import Json, to_json
from atomic.values.type_hints import describe


@attrs.frozen
class InputInfo:
    """One input of a workflow, as `list`, `get` and `inputs` describe it."""

    name: str
    type: str
    required: bool
    default: Json
    description: str
    schema: Json

    @classmethod
    def of(cls, parameter: Parameter) -> "InputInfo":
        """Describe a parameter. A type that JSON Schema cannot express gets an empty schema."""
        try:
            schema = json_schema(parameter.kind)
        except (InvalidInput, TypeError):
            schema = {}
        default = None if parameter.required else as_json(parameter.default)
        return cls(
            name=parameter.name,
            type=describe(parameter.kind),
            required=parameter.required,
            default=default,
            description=parameter.description,
            schema=schema,
        )


@attrs.frozen
class WorkflowInfo:
    """A workflow, as `list` and `get` describe it."""

    name: str
    description: str
    inputs: tuple[InputInfo, ...]
    source: str | None
    origin: str | None
    agent: str | None
    budget: Budget | None

    @classmethod
    def of(cls, workflow: Workflow[Any], origin: str | None = None) -> "WorkflowInfo":
        """Describe a workflow. `origin` says where it was found."""
        return cls(
            name=workflow.name,
            description=workflow.description,
            inputs=tuple(map(InputInfo.of, workflow.inputs)),
            source=str(workflow.source) if workflow.source else None,
            origin=origin,
            agent=workflow.agent,
            budget=workflow.budget,
        )


@attrs.frozen
class Discovered:
    """The workflows that can be run by name."""

    workflows: tuple[WorkflowInfo, ...]
    diagnostics: tuple[Json, ...]
    """What could not be loaded, and why."""


@operation("list")
async def list_workflows(host: Host, caller: Caller) -> Discovered:
    """List the workflows that can be run by name."""
    registry = host.registry()
    workflows = tuple(WorkflowInfo.of(found.workflow, found.origin) for found in registry.all())
    return Discovered(workflows, tuple(to_json(registry.diagnostics)))


@operation("get")
async def get_workflow(host: Host, caller: Caller, workflow: WorkflowName) -> WorkflowInfo:
    """Describe a workflow."""
    return WorkflowInfo.of(host.registry().find(workflow, host.cwd))


@operation("inputs")
async def get_inputs(host: Host, caller: Caller, workflow: WorkflowName) -> list[InputInfo]:
    """List a workflow's inputs."""
    return list((await get_workflow(host, caller, workflow)).inputs)


@operation("models")
async def list_models(host: Host, caller: Caller) -> list[Json]:
    """List the models that have a key, with the default first."""
    return list(to_json(host.services.catalog.available()))


@operation(mutates=True)
async def reload(host: Host, caller: Caller) -> Discovered:
    """Find the workflows afresh. Runs in progress keep the definitions that they started with."""
    host.registry().reload()
    return await list_workflows(host, caller)
