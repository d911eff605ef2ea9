"""The model's `workflow` tool: every operation of the table, chosen by `action`."""

import functools
from typing import Any

import trio

from atomic.agent.tools.protocol import Call, Output
from atomic.control.table import OPERATIONS, Operation
from atomic.models.protocol import ToolSpec
from atomic.system.jsonrpc import error_json
from atomic.values import limits
from atomic.values.errors import AtomicError, InvalidInput
from atomic.values.records import Json, dump, to_json
from atomic.values.spelling import did_you_mean

_ADVICE = """\
Run and control durable workflows. Look at a workflow's inputs before you run it, and ask the user for any that you \
cannot infer. Answer a question only with what the user has decided. Never invent or raise a budget. {following}

Actions:"""
_DEFAULTS: dict[str, dict[str, Json]] = {"transcript": {"tail": 5}, "status": {"limit": 20}, "wait": {"timeout": 120}}
_SYNONYMS = {"answer": {"text": "response", "message": "response"}, "transcript": {"limit": "tail"}}


def offered() -> list[Operation]:
    return [operation for operation in OPERATIONS.values() if not (operation.streams or operation.internal)]


def bounded(data: Json, limit: int = limits.WORKFLOW_TOOL_REPLY_BYTES) -> Json:
    """The same JSON, with its long lists and texts cut ever shorter until it fits."""

    def cut(value: Json, size: int) -> Json:
        if isinstance(value, str) and len(value) > 100 * size:
            return f"{value[: 50 * size]} [{len(value) - 100 * size} characters left out] {value[-50 * size :]}"
        if isinstance(value, list | tuple):
            left_out = [f"[{len(value) - size} earlier items left out]"] if len(value) > size else []
            return left_out + [cut(item, size) for item in value[-size:]]
        if isinstance(value, dict):
            kept = {key: cut(item, size) for key, item in list(value.items())[: 50 + size]}
            return kept | ({"…": f"[{len(value) - len(kept)} fields left out]"} if len(value) > len(kept) else {})
        return value

    reply, size = data, 256
    while len(dump(reply)) > limit and size:
        reply, size = cut(data, size), size // 2
    return reply if len(dump(reply)) <= limit else dump(reply).decode()[:limit] + " [cut]"


class WorkflowTool:
    concurrent = False
    following = "A run goes on in the background, and you are told when it ends, so do not poll."
    defaults = _DEFAULTS

    def __init__(self, runtime: Any, *more: Operation) -> None:
        self._runtime = runtime
        self._actions = {operation.name: operation for operation in (*offered(), *more)}

    @functools.cached_property
    def spec(self) -> ToolSpec:
        fields: dict[str, dict[str, Json]] = {}
        lines = [_ADVICE.format(following=self.following)]
        for operation in self._actions.values():
            schema = operation.schema()
            required = [parameter.required for parameter in operation.parameters]
            names = ", ".join(name if needed else f"{name}?" for name, needed in zip(schema, required, strict=True))
            lines.append(f"- {operation.name}({names}): {' '.join(operation.doc.split())}")
            for name, field in schema.items():
                known = fields.setdefault(name, field)
                if "enum" in known and "enum" in field:
                    known["enum"] = list(dict.fromkeys([*known["enum"], *field["enum"]]))
        action = {"type": "string", "enum": list(self._actions)}
        parameters = {"type": "object", "properties": {"action": action, **fields}, "required": ["action"]}
        return ToolSpec("workflow", "\n".join(lines), parameters)

    async def __call__(self, call: Call) -> Output:
        reply = await self.perform(call.arguments)
        failed = isinstance(reply, dict) and reply.keys() >= {"action", "error"}
        waiting = (
            call.arguments.get("action") == "wait" and isinstance(reply, dict) and reply.get("status") == "running"
        )
        details = {"waiting": True} if waiting else None
        return Output.of(dump(bounded(reply)).decode(), is_error=failed, details=details)

    async def perform(self, arguments: dict[str, Json]) -> Json:
        """The operation's reply, or `{"action", "error"}`."""
        action = arguments.get("action")
        try:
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
        raise InvalidInput(f"There is no action {action!r}.{did_you_mean(action, self._actions)}")

    async def _carry_out(self, operation: Operation, fields: dict[str, Json]) -> Json:
        return to_json(await operation(self._runtime, **operation.arguments(fields)))


def workflow_tool(runtime: Any) -> WorkflowTool:
    """`runtime` should be acting as the agent."""
    return WorkflowTool(runtime)
