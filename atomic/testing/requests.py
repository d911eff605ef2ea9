"""Reads a request in any of the three wire formats, as a provider would."""

from atomic.models.protocol import Request, ToolSpec
from atomic.values.messages import AssistantMessage, Image, Message, Text, Thinking, ToolCall, ToolResult, UserMessage
from atomic.values.records import Json, dump


def read_request(body: Json) -> Request:
    """A stage's name is not sent, so the label is the text of the first user message."""
    conversation = _Conversation()
    entries = body.get("messages") or body.get("input") or []
    for entry in [{"role": "user", "content": entries}] if isinstance(entries, str) else entries:
        conversation.add(entry)
    system = [*_content(body.get("system") or body.get("instructions")), *conversation.system]
    tools = [tool.get("function", tool) for tool in body.get("tools") or ()]
    choice = body.get("tool_choice") or "auto"
    return Request(
        "\n".join(part.text for part in system if isinstance(part, Text)),
        conversation.messages,
        [
            ToolSpec(tool["name"], tool.get("description", ""), tool.get("parameters") or tool.get("input_schema"))
            for tool in tools
            if "name" in tool
        ],
        choice if isinstance(choice, str) else choice.get("function", choice).get("name") or choice["type"],
        body.get("max_tokens") or body.get("max_completion_tokens") or body.get("max_output_tokens"),
        next((message.text for message in conversation.messages if isinstance(message, UserMessage)), ""),
    )


def _content(content: Json) -> tuple[Text | Image, ...]:
    parts: list[Text | Image] = []
    for block in [{"text": content}] if isinstance(content, str) else content or ():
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
    def __init__(self) -> None:
        self.system: list[Text | Image] = []
        self.messages: list[Message] = []
        self._tool_names: dict[str, str] = {}

    def add(self, entry: Json) -> None:
        """Takes a message, an item or a block: the formats nest them differently, and name none alike."""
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
                self._say(ToolCall(call_id, name, dump(arguments).decode()))
            case {"id": call_id, "function": {"name": name, "arguments": arguments}} | {
                "type": "function_call",
                "call_id": call_id,
                "name": name,
                "arguments": arguments,
            }:
                self._say(ToolCall(call_id, name, arguments))
            case {"type": "thinking", "thinking": text}:
                self._say(Thinking(text))
            case {"type": "reasoning", "summary": summary}:
                self._say(Thinking("".join(part["text"] for part in summary)))
            case {"type": "text" | "output_text", "text": text} if text:
                self._say(Text(text))
            case {"role": "assistant"}:
                if thought := entry.get("reasoning_content"):
                    self._say(Thinking(thought))
                content = entry.get("content") or []
                for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
                    self.add(block)
                for call in entry.get("tool_calls") or ():
                    self.add(call)
            case {"role": "user", "content": content}:
                for block in content if isinstance(content, list) else ():
                    if block.get("type") == "tool_result":
                        self.add({"content": ""} | block)
                if parts := _content(content):
                    self.messages.append(UserMessage(parts))

    def _say(self, part: Text | Thinking | ToolCall) -> None:
        if isinstance(part, ToolCall):
            self._tool_names[part.id] = part.name
        if self.messages and isinstance(last := self.messages[-1], AssistantMessage):
            self.messages[-1] = AssistantMessage((*last.content, part))
        else:
            self.messages.append(AssistantMessage((part,)))
