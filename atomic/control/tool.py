"""The model's `workflow` tool: every operation of the table, chosen by `action`."""

import functools
from collections.abc import Collection, Mapping
from typing import Any

import trio

from atomic.agent.tools.protocol import Call, Output
from atomic.agent.tools.short_schemas import shortened
from atomic.control.table import OPERATIONS, Operation
from atomic.control.views import RunView
from atomic.models.arguments import as_meant
from atomic.models.protocol import ToolSpec
from atomic.system.jsonrpc import error_json
from atomic.values import limits
from atomic.values.checking import check
from atomic.values.errors import AtomicError, InvalidInput
from atomic.values.records import Json, camel, dump, to_json
from atomic.values.spelling import did_you_mean

_ADVICE = """\
Run and control durable workflows. Look at a workflow's inputs before you run it, and ask the user for any that you \
cannot infer. Answer a question only with what the user has decided. Never invent or raise a budget. {following}

Actions:"""
_HELP = (
    "- help(topic?): List every action, or give the fields of the one named in topic. The others show stages and "
    "transcripts, fork, schedule, and more."
)
_DEFAULTS: dict[str, dict[str, Json]] = {"transcript": {"tail": 5}, "status": {"limit": 20}, "wait": {"timeout": 120}}
_SYNONYMS = {"answer": {"text": "response", "message": "response"}, "transcript": {"limit": "tail"}}
_BRIEF_FIELDS = ("runId", "name", "label", "status", "activeStages", "awaitingInput", "error", "summary", "elapsedMs")
_STATUS_DOC = "Show one run, or list this chat's runs. With wholeProject: true, list everyone's."


def offered() -> list[Operation]:
    """Return the operations that a model may call."""
    return [operation for operation in OPERATIONS.values() if not (operation.streams or operation.internal)]


def bounded(data: Json, limit: int = limits.WORKFLOW_TOOL_REPLY_BYTES) -> Json:
    """Return the same JSON, with its long lists and texts cut ever shorter until it fits in `limit` bytes."""
    reply = data
    size = 256
    while len(dump(reply)) > limit and size:
        reply = _cut(data, size)
        size //= 2
    if len(dump(reply)) <= limit:
        return reply
    return dump(reply).decode()[:limit] + " [cut]"


def _cut(value: Json, size: int) -> Json:
    """Keep the last `size` items of each list, `100 * size` characters of each text and `50 + size` fields."""
    if isinstance(value, str) and len(value) > 100 * size:
        return f"{value[: 50 * size]} [{len(value) - 100 * size} characters left out] {value[-50 * size :]}"
    if isinstance(value, list | tuple):
        items = [_cut(item, size) for item in value[-size:]]
        if len(value) > size:
            items.insert(0, f"[{len(value) - size} earlier items left out]")
        return items
    if isinstance(value, dict):
        fields = {key: _cut(item, size) for key, item in list(value.items())[: 50 + size]}
        if len(value) > len(fields):
            fields["…"] = f"[{len(value) - len(fields)} fields left out]"
        return fields
    return value


def in_brief(run: RunView) -> Json:
    """Return the few facts about a run that a list of them needs, without those that are empty."""
    whole = to_json(run)
    brief = {name: whole[name] for name in _BRIEF_FIELDS} | {"progress": run.progress, "cost": run.usage.cost}
    return _cut({name: value for name, value in brief.items() if value}, 3)


def _summary(operation: Operation, doc: str, shown: Collection[str] | None = None) -> str:
    """Return a line with an action's fields, or only the `shown` ones, and the first paragraph of its `doc`."""
    names = []
    for parameter in operation.parameters:
        name = camel(parameter.name)
        if shown is None or name in shown:
            names.append(name if parameter.required else f"{name}?")
    first_paragraph, _, _ = doc.partition("\n\n")
    return f"{operation.name}({', '.join(names)}): {' '.join(first_paragraph.split())}"


class WorkflowTool:
    """The tool through which a model calls a runtime's operations, and any `more` that its adapter adds.

    Every request pays for its description, so that has only the everyday actions and fields. `help` gives the rest.
    """

    concurrent = False
    following = "A run goes on in the background, and you are told when it ends, so do not poll."
    defaults = _DEFAULTS
    everyday: Mapping[str, tuple[str, ...]] = {
        "list": (),
        "inputs": ("workflow",),
        "run": ("workflow", "inputs", "budget", "dryRun"),
        "status": ("runId",),
        "wait": ("runId",),
        "answer": ("runId", "response", "promptId"),
        "steer": ("runId", "stageId", "message"),
        "resume": ("runId",),
        "pause": ("runId",),
        "cancel": ("runId",),
    }
    """The actions that the description has, each with the fields that it shows."""

    def __init__(self, runtime: Any, *more: Operation) -> None:
        self._runtime = runtime
        self._actions = {operation.name: operation for operation in (*offered(), *more)}

    @functools.cached_property
    def spec(self) -> ToolSpec:
        """What the model is told: a line for each everyday action, and one schema with their fields."""
        fields: dict[str, Json] = {"action": {"type": "string"}, "topic": {"type": "string"}}
        lines = [_ADVICE.format(following=self.following)]
        for action, shown in self.everyday.items():
            operation = self._actions[action]
            lines.append(f"- {_summary(operation, self._doc(operation), shown)}")
            schema = operation.schema()
            for name in shown:
                fields.setdefault(name, shortened(schema[name]))
        parameters = {"type": "object", "properties": fields, "required": ["action"], "additionalProperties": True}
        return ToolSpec("workflow", "\n".join([*lines, _HELP]), parameters)

    def with_types(self, arguments: dict[str, Json]) -> dict[str, Json]:
        """Return arguments in which those that the schema leaves out have their types. A model may send any as text."""
        operation = self._actions.get(str(arguments.get("action")))
        if operation is None:
            return arguments
        described = self.spec.parameters["properties"]
        others = {name: schema for name, schema in operation.schema().items() if name not in described}
        others["wholeProject"] = {"type": "boolean"}
        return as_meant(arguments, {"type": "object", "properties": others})

    def _help(self, topic: Json) -> Json:
        if topic is None:
            return [_summary(operation, self._doc(operation)) for operation in self._actions.values()]
        operation = self._find(topic)
        fields = {name: shortened(schema) for name, schema in operation.schema().items()}
        doc = self._doc(operation)
        return {"usage": _summary(operation, doc), "description": doc, "fields": fields}

    def _doc(self, operation: Operation) -> str:
        """Return what an action does, which is what its operation does, except that a chat lists only its own runs."""
        return _STATUS_DOC if operation.name == "status" and self._runtime.caller.session else operation.doc

    async def __call__(self, call: Call) -> Output:
        reply = await self.perform(call.arguments)
        failed = isinstance(reply, dict) and reply.keys() >= {"action", "error"}
        waiting = (
            call.arguments.get("action") == "wait" and isinstance(reply, dict) and reply.get("status") == "running"
        )
        details = {"waiting": True} if waiting else None
        return Output.of(dump(bounded(reply)).decode(), is_error=failed, details=details)

    async def perform(self, arguments: dict[str, Json]) -> Json:
        """Carry out an action. Return the operation's reply, or `{"action", "error"}` if it fails or is late."""
        action = arguments.get("action")
        try:
            if action == "help":
                return self._help(arguments.get("topic"))
            operation = self._find(action)
            synonyms = _SYNONYMS.get(operation.name, {})
            given = {
                synonyms.get(key, key): value
                for key, value in arguments.items()
                if key != "action" and value is not None
            }
            with trio.move_on_after(limits.WORKFLOW_TOOL_SECONDS):
                return await self._carry_out(operation, self.defaults.get(operation.name, {}) | given)
        except AtomicError as error:
            return {"action": action, "error": error_json(error)}
        unknown = " Its outcome is unknown: check the status before you try again." if operation.mutates else ""
        late = {
            "code": "deadline_exceeded",
            "message": f"{action} did not finish within {limits.WORKFLOW_TOOL_SECONDS:g} seconds.{unknown}",
        }
        return {"action": action, "runId": arguments.get("runId"), "error": late}

    def _find(self, action: Json) -> Operation:
        if isinstance(action, str) and action in self._actions:
            return self._actions[action]
        if isinstance(action, str) and action in OPERATIONS:
            raise InvalidInput(f"{action} is no action of this tool. To follow a run, use status or wait.")
        raise InvalidInput(f"There is no action {action!r}.{did_you_mean(action, self._actions)} help lists them all.")

    async def _carry_out(self, operation: Operation, fields: dict[str, Json]) -> Json:
        if operation.name == "status":
            whole_project = check(fields.pop("wholeProject", False), bool, "wholeProject")
            if "runId" not in fields:
                return await self._list_runs(operation.arguments(fields), whole_project=whole_project)
        return to_json(await operation(self._runtime, **operation.arguments(fields)))

    async def _list_runs(self, request: dict[str, Any], *, whole_project: bool) -> Json:
        """List the chat's runs briefly. A caller that is no chat gets the project's."""
        if request["limit"] < 1:
            raise InvalidInput("limit must be 1 or more.")
        session = None if whole_project else self._runtime.caller.session
        runs = await self._runtime.list_runs(request.get("status_filter", "all"), request["limit"], session=session)
        return [in_brief(run) for run in runs]


def workflow_tool(runtime: Any) -> WorkflowTool:
    """Return the `workflow` tool for a runtime, which should be acting as the agent."""
    return WorkflowTool(runtime)
