"""Reads a request in any of the three wire formats, as a provider would."""

import re

from atomic.models.protocol import Request, ToolSpec
from atomic.values.messages import AssistantMessage, Image, Message, Text, Thinking, ToolCall, ToolResult, UserMessage
from atomic.values.records import Json, dump


def read_request(body: Json) -> Request:
    """Return the request that a JSON body holds. No stage's name is sent, so its label is the first user message."""
    conversation = _Conversation()
    entries = body.get("messages") or body.get("input") or []
    if isinstance(entries, str):
        entries = [{"role": "user", "content": entries}]
    for entry in entries:
        conversation.add(entry)
    system_parts = [*_content(body.get("system") or body.get("instructions")), *conversation.system]
    system = "\n\n".join(part.text for part in system_parts if isinstance(part, Text))
    tools = _tools(body.get("tools") or ())
    tool_choice = _tool_choice(body.get("tool_choice") or "auto")
    max_tokens = body.get("max_tokens") or body.get("max_completion_tokens") or body.get("max_output_tokens")
    label = next((message.text for message in conversation.messages if isinstance(message, UserMessage)), "")
    return Request(system, conversation.messages, tools, tool_choice, max_tokens, label)


def _tools(entries: Json) -> list[ToolSpec]:
    tools = []
    for entry in entries:
        tool = entry.get("function", entry)
        if "name" in tool:  # A provider's own tool, such as its web search, may have only a type.
            schema = tool.get("parameters") or tool.get("input_schema")
            tools.append(ToolSpec(tool["name"], tool.get("description", ""), schema))
    return tools


def _tool_choice(choice: Json) -> str:
    """Return the name of the tool that must be called, or else the mode, such as `auto`."""
    if isinstance(choice, str):
        return choice
    name_or_mode: str = choice.get("function", choice).get("name") or choice["type"]
    return name_or_mode


def content_blocks(content: Json) -> Json:
    """Return a message's content as a list of blocks. The formats also allow a plain string, or nothing."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content or []


def _content(content: Json) -> tuple[Text | Image, ...]:
    parts: list[Text | Image] = []
    for block in content_blocks(content):
        match block:
            case {"text": text} if text:
                parts.append(Text(text))
            case {"source": {"data": data, "media_type": mime_type}}:
                parts.append(Image(data, mime_type))
            case {"image_url": {"url": url}} | {"image_url": url}:
                mime_type, _, data = url.removeprefix("data:").partition(";base64,")
                parts.append(Image(data, mime_type))
    return tuple(parts)


class _Conversation:
    """Collects the entries of a request as Atomic's own messages."""

    def __init__(self) -> None:
        self.system: list[Text | Image] = []
        self.messages: list[Message] = []
        self._tool_names: dict[str, str] = {}

    def add(self, entry: Json) -> None:
        """Add a message, an item or a block. Its shape tells its format, since no two formats share one."""
        match entry:
            case {"role": "system" | "developer"}:
                self.system += _content(entry["content"])
            case (
                {"tool_call_id": call_id, "content": output}
                | {"type": "tool_result", "tool_use_id": call_id, "content": output}
                | {"type": "function_call_output", "call_id": call_id, "output": output}
            ):
                name = self._tool_names.get(call_id, "")
                self.messages.append(ToolResult(call_id, name, _content(output), entry.get("is_error", False)))
            case {"type": "tool_use", "id": call_id, "name": name, "input": arguments}:
                self._add_to_answer(ToolCall(call_id, name, dump(arguments).decode()))
            case {"id": call_id, "function": {"name": name, "arguments": arguments}} | {
                "type": "function_call",
                "call_id": call_id,
                "name": name,
                "arguments": arguments,
            }:
                self._add_to_answer(ToolCall(call_id, name, arguments))
            case {"type": "thinking", "thinking": text}:
                self._add_to_answer(Thinking(text))
            case {"type": "reasoning", "summary": summary}:
                self._add_to_answer(Thinking("".join(part["text"] for part in summary)))
            case {"type": "text" | "output_text", "text": text} if text:
                self._add_to_answer(Text(text))
            case {"role": "assistant"}:
                if thought := entry.get("reasoning_content"):
                    self._add_to_answer(Thinking(thought))
                for block in content_blocks(entry.get("content")):
                    self.add(block)
                for call in entry.get("tool_calls") or ():
                    self.add(call)
            case {"role": "user", "content": content}:
                for block in content_blocks(content):
                    if block.get("type") == "tool_result":
                        self.add({"content": ""} | block)
                if parts := self._without_environment(_content(content)):
                    self.messages.append(UserMessage(parts))

    def _without_environment(self, parts: tuple[Text | Image, ...]) -> tuple[Text | Image, ...]:
        """Move the environment, which Atomic sends before its first message, back into the system prompt."""
        if self.messages or not parts or not isinstance(parts[0], Text):
            return parts
        found = re.fullmatch(r"<environment>\n(.*?)\n</environment>\n\n?(.*)", parts[0].text, re.DOTALL)
        if found is None:
            return parts
        self.system.append(Text(found[1]))
        return (*_content(found[2]), *parts[1:])

    def _add_to_answer(self, part: Text | Thinking | ToolCall) -> None:
        if isinstance(part, ToolCall):
            self._tool_names[part.id] = part.name
        last = self.messages[-1] if self.messages else None
        if isinstance(last, AssistantMessage):
            self.messages[-1] = AssistantMessage((*last.content, part))
        else:
            self.messages.append(AssistantMessage((part,)))
