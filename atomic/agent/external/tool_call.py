"""An external agent's tool call, put together from the updates that it sends."""

import re
from collections.abc import Collection

import attrs

from atomic.agent.calls import UNKNOWN, masked_json
from atomic.agent.external.launch import STAGE_SERVER
from atomic.agent.tools.diffs import unified_diff
from atomic.values.messages import Text, ToolCall, ToolResult
from atomic.values.records import Json, dump
from atomic.values.secrets import hide_keys

_STAGE_TOOL_LABEL = rf"(?:mcp(?:__|\.))?{STAGE_SERVER}(?:__|[-_./]|: )([\w-]+)|([\w-]+) \({STAGE_SERVER} MCP Server\)"
"""The protocol does not say how a call of an MCP tool is labelled, so this takes the usual spellings from any agent."""
_RESULT_CHARACTERS = 50_000


@attrs.define(eq=False)
class ExternalCall:
    """What is known so far of one tool call."""

    id: str
    fields: dict[str, Json] = attrs.Factory(dict)
    """The latest value of each of the protocol's fields."""
    stage_tool: str | None = None
    """The name of the stage's own tool that it calls, if it calls one."""
    begun: bool = False
    """Until it has begun, its arguments may be incomplete."""

    def update(self, update: dict[str, Json], stage_tools: Collection[str]) -> None:
        """Apply an update. Only the first can mark this as a call of one of `stage_tools`."""
        is_first = not self.fields
        self.fields |= {key: value for key, value in update.items() if value is not None}
        # A command's title may be its model's own words, so only the label of another kind of call proves anything.
        if is_first and (self.kind == "other" or self.argument("server") == STAGE_SERVER):
            label = re.fullmatch(_STAGE_TOOL_LABEL, str(self.label))
            name = (label[1] or label[2]) if label else None
            if name in stage_tools:
                self.stage_tool = name

    def argument(self, key: str) -> Json:
        """Return one of its arguments, or `None`."""
        return self.input.get(key) if isinstance(self.input, dict) else None

    @property
    def input(self) -> Json:
        """Its arguments, which are usually an object."""
        return self.fields.get("rawInput", {})

    @property
    def kind(self) -> str:
        """The protocol's kind of call, such as `read`, `edit` or `execute`."""
        return str(self.fields.get("kind", "other"))

    @property
    def label(self) -> Json:
        """The tool's name as the agent gave it, or else the call's title."""
        return self.fields.get("name") or self.fields.get("title")

    @property
    def name(self) -> str:
        """The tool's name in the conversation, in the characters that model providers accept."""
        if self.stage_tool:
            return self.stage_tool
        label = self.label if self.kind == "other" else self.fields.get("name")
        return re.sub(r"[^\w-]+", "_", str(label or self.kind), flags=re.ASCII)[:64]

    @property
    def done(self) -> bool:
        """Whether it has completed or failed."""
        return self.fields.get("status") in ("completed", "failed")

    @property
    def diffs(self) -> list[dict[str, Json]]:
        """Its changes to files, each with `path`, `oldText` and `newText`."""
        return [item for item in self._objects_in("content") if item.get("type") == "diff"]

    @property
    def paths(self) -> list[str]:
        """The files that it says it touches."""
        return sorted({str(item.get("path")) for item in (*self._objects_in("locations"), *self.diffs)})

    @property
    def output(self) -> str:
        """Its text so far, with secrets masked."""
        blocks = [item.get("content") for item in self._objects_in("content")]
        texts = [str(block["text"]) for block in blocks if isinstance(block, dict) and "text" in block]
        return hide_keys("\n".join(texts))

    def as_call(self) -> ToolCall:
        """Return the call as the conversation records it."""
        arguments = self.input if isinstance(self.input, dict) else {"input": self.input}
        return ToolCall(self.id, self.name, dump(masked_json(arguments)).decode())

    def as_result(self) -> ToolResult:
        """Return the result as the conversation records it. If the call is not done, its outcome is unknown."""
        text = UNKNOWN
        if self.done:
            text = (self.output or self._raw_output())[-_RESULT_CHARACTERS:]
        details = {"title": self.fields.get("title")}
        if self.paths:
            details["paths"] = self.paths
        if self.diffs:
            details["diff"] = "".join(map(_as_unified_diff, self.diffs))
        failed = self.fields.get("status") != "completed"
        return ToolResult(self.id, self.name, (Text(text),), is_error=failed, details=masked_json(details))

    def _raw_output(self) -> str:
        raw = self.fields.get("rawOutput", "")
        return hide_keys(raw if isinstance(raw, str) else dump(raw).decode())

    def _objects_in(self, key: str) -> list[dict[str, Json]]:
        items = self.fields.get(key)
        if not isinstance(items, list):
            return []
        return [item for item in items if isinstance(item, dict)]


def _as_unified_diff(change: dict[str, Json]) -> str:
    before = str(change.get("oldText") or "").encode()
    after = str(change.get("newText") or "").encode()
    return unified_diff(str(change.get("path")), before, after)
