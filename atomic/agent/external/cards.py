"""An agent's tool call, put together from its updates."""

import re
from collections.abc import Collection

import attrs

from atomic.agent.calls import UNKNOWN, clean
from atomic.agent.external.launch import SERVER
from atomic.agent.tools.diffs import unified_diff
from atomic.values.messages import Text, ToolCall, ToolResult
from atomic.values.records import Json, dump
from atomic.values.secrets import hide_keys

_SERVED = rf"(?:mcp(?:__|\.))?{SERVER}(?:__|[-_./]|: )([\w-]+)|([\w-]+) \({SERVER} MCP Server\)"
_LONGEST_RESULT = 50_000


@attrs.define(eq=False)
class Card:
    id: str
    fields: dict[str, Json] = attrs.Factory(dict)
    served: str | None = None
    """Which of the stage's own tools this is, if any."""
    begun: bool = False
    """Until then its arguments may be incomplete."""

    def update(self, update: dict[str, Json], tools: Collection[str]) -> None:
        first = not self.fields
        self.fields |= {key: value for key, value in update.items() if value is not None}
        label = re.fullmatch(_SERVED, str(self.fields.get("name") or self.fields.get("title")))
        # A command's title may be its model's own words, so it proves nothing.
        if first and label and (self.kind == "other" or self.input_of("server") == SERVER):
            self.served = name if (name := label[1] or label[2]) in tools else None

    def input_of(self, key: str) -> Json:
        return self.input.get(key) if isinstance(self.input, dict) else None

    @property
    def input(self) -> Json:
        return self.fields.get("rawInput", {})

    @property
    def kind(self) -> str:
        return str(self.fields.get("kind", "other"))

    @property
    def name(self) -> str:
        label = self.fields.get("name") or (self.fields.get("title") if self.kind == "other" else None) or self.kind
        return self.served or re.sub(r"[^\w-]+", "_", str(label), flags=re.ASCII)[:64]

    @property
    def done(self) -> bool:
        return self.fields.get("status") in ("completed", "failed")

    def _listed(self, key: str) -> list[dict[str, Json]]:
        items = self.fields.get(key)
        return [each for each in items if isinstance(each, dict)] if isinstance(items, list) else []

    @property
    def diffs(self) -> list[dict[str, Json]]:
        return [each for each in self._listed("content") if each.get("type") == "diff"]

    @property
    def paths(self) -> list[str]:
        return sorted({str(each.get("path")) for each in (*self._listed("locations"), *self.diffs)})

    @property
    def output(self) -> str:
        blocks = [each.get("content") for each in self._listed("content")]
        return hide_keys("\n".join(str(each["text"]) for each in blocks if isinstance(each, dict) and "text" in each))

    def call(self) -> ToolCall:
        arguments = self.input if isinstance(self.input, dict) else {"input": self.input}
        return ToolCall(self.id, self.name, dump(clean(arguments)).decode())

    def result(self) -> ToolResult:
        raw = self.fields.get("rawOutput", "")
        text = self.output or hide_keys(raw if isinstance(raw, str) else dump(raw).decode())
        details = {"title": self.fields.get("title")}
        if self.paths:
            details["paths"] = self.paths
        if self.diffs:
            details["diff"] = "".join(map(_diff, self.diffs))
        failed = self.fields.get("status") != "completed"
        text = text[-_LONGEST_RESULT:] if self.done else UNKNOWN
        return ToolResult(self.id, self.name, (Text(text),), failed, clean(details))


def _diff(change: dict[str, Json]) -> str:
    before, after = (str(change.get(key) or "").encode() for key in ("oldText", "newText"))
    return unified_diff(str(change.get("path")), before, after)
