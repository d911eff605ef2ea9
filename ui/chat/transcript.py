"""A conversation as blocks, kept up from an agent's events. A frame draws only the blocks that it shows."""

from collections.abc import Iterable

from atomic.ui.chat.cards import MOST_TEXT, Block, Look
from atomic.ui.terminal.lines import Line
from atomic.values.records import Json

NOTICES = "workflows"
"""The sender of what a chat's model is told about runs."""


class Transcript:
    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.activity: str | None = None
        """What the agent is doing, in a word or two."""
        self.model = ""
        self.steering: list[str] = []
        self.follow_up: list[str] = []
        self.status_lines: dict[str, str] = {}
        self.stale = False
        """Whether the last frame showed a block that has since changed."""
        self._streaming: list[Block] = []
        self._calls: dict[str, Block] = {}
        self._top: tuple[int, int] | None = None
        """The block and row at the top of the view, or `None` while it follows the end."""
        self._shown: tuple[Look, int, tuple[int, int]] = Look(80), 1, (0, 0)

    @property
    def following(self) -> bool:
        return self._top is None

    def add(self, role: str, text: str, title: str = "", style: str = "") -> Block:
        """It goes before an answer that is still streaming, which stays whole."""
        block = Block(role, text, title, style)
        self.blocks.insert(len(self.blocks) - len(self._streaming), block)
        return block

    def printed(self, text: str) -> None:
        last = self.blocks[-1 - len(self._streaming)] if len(self.blocks) > len(self._streaming) else None
        block = last if last and last.role == "printed" else self.add("printed", "")
        block.text = (block.text + text)[-MOST_TEXT:]

    def load(self, entries: Iterable[Json]) -> None:
        self.blocks, self._streaming, self._calls, self._top = [], [], {}, None
        self.steering, self.follow_up, self.activity = [], [], None
        for entry in entries:
            match entry["role"]:
                case "tool_call":
                    self._call(entry["toolCallId"], entry["toolName"], entry["text"])
                case "tool_result":
                    self._result(entry["toolCallId"], entry["toolName"], entry["text"], entry)
                case "user" if entry["sender"] == NOTICES:
                    self.add("note", entry["text"])
                case role:
                    self.add("assistant" if role == "wrap_up" else role, entry["text"], _sender(entry["sender"]))

    def apply(self, event: Json) -> None:
        match event["type"]:
            case "snapshot":
                self.load(event["entries"])
            case "delta":
                self._delta(event["kind"], event["text"])
            case "message_end":
                self._message(event["message"])
            case "agent_start" | "turn_start":
                self.activity, self.model = "Working", event.get("model", self.model)
            case "agent_end":
                self._end(event)
            case "retrying":
                self._drop_streamed()
                self.activity = f"Retrying {event['model']} in {event['delay']:.0f}s: {event['reason']}"
            case "tool_execution_start":
                self.activity = f"Running {event['toolName']}"
            case "tool_execution_update" if block := self._calls.get(event["toolCallId"]):
                block.text = (block.text + event["text"])[-MOST_TEXT:]
            case "queue_update":
                self.steering, self.follow_up = list(event["steering"]), list(event["followUp"])
            case "compaction_start":
                self.activity = "Compacting"
            case "compaction_end":
                self.activity = None if event["reason"] == "manual" else "Working"
                self.add("note", f"Compacted from {event['tokensBefore']:,} to {event['tokensAfter']:,} tokens.")
            case "notice":
                self.add("note", event["text"])
            case "status_line":
                lines = self.status_lines | {event["key"]: event["text"]}
                self.status_lines = {key: text for key, text in lines.items() if text}

    def _delta(self, kind: str, text: str) -> None:
        self.activity = {"thinking": "Thinking", "tool_call": "Preparing a tool call"}.get(kind, "Working")
        if role := {"text": "assistant", "thinking": "thinking"}.get(kind):
            if not self._streaming or self._streaming[-1].role != role:
                self._streaming.append(Block(role))
                self.blocks.append(self._streaming[-1])
            self._streaming[-1].text += text

    def _drop_streamed(self) -> None:
        del self.blocks[len(self.blocks) - len(self._streaming) :]
        self._streaming = []

    def _end(self, event: Json) -> None:
        self.activity, self._streaming = None, []
        if event["outcome"] == "failed":
            self.add("error", event["error"] or "The prompt failed.")
        elif event["outcome"] == "aborted":
            self.add("note", "Interrupted.")

    def _message(self, message: Json) -> None:
        parts = message["content"]
        text = "\n".join(part.get("text", f"[{part.get('mimeType')}]") for part in parts)
        if message["type"] == "toolResult":
            self._result(message["callId"], message["name"], text, message)
        elif message["type"] == "assistant":
            self._drop_streamed()
            for part in parts:
                if part["type"] == "toolCall":
                    self._call(part["id"], part["name"], part["arguments"])
                elif part["text"].strip():
                    self.add("assistant" if part["type"] == "text" else "thinking", part["text"])
        elif text.startswith("[Note from Atomic] "):
            self.add("note", text.removeprefix("[Note from Atomic] "))
        elif text.startswith("[Message from ") and "]\n" in text:
            sender, _, text = text.removeprefix("[Message from ").partition("]\n")
            if sender != NOTICES:  # It was shown when it came.
                self.add("user", text, _sender(sender))
        else:
            self.add("user", text)

    def _call(self, call_id: str, name: str, arguments: str) -> None:
        self._calls[call_id] = block = self.add("tool", "", name)
        block.arguments = arguments

    def _result(self, call_id: str, name: str, text: str, result: Json) -> None:
        block = self._calls.pop(call_id, None) or self.add("tool", "", name)
        block.text, block.details, block.style = text, result["details"], "error" if result["isError"] else "success"

    # Scrolling.

    def _moved(self, place: tuple[int, int], rows: int, look: Look) -> tuple[int, int]:
        index, row = min(place[0], len(self.blocks)), place[1] + rows
        while row < 0 and index > 0:
            index -= 1
            row += len(self.blocks[index].lines(look))
        while index < len(self.blocks) and row >= (size := len(self.blocks[index].lines(look))):
            index, row = index + 1, row - size
        return index, max(0, row)

    def scroll(self, rows: int) -> None:
        look, _, top = self._shown
        self._top = self._moved(self._top or top, rows, look)

    def page(self, pages: int) -> None:
        self.scroll(pages * max(1, self._shown[1] - 2))

    def follow(self) -> None:
        self._top = None

    def draw(self, look: Look, height: int) -> list[Line]:
        end = self._moved((len(self.blocks), 0), -height, look)
        if self._top and self._top >= end:
            self._top = None
        index, row = top = self._top or end
        self._shown, self.stale = (look, height, top), False
        lines: list[Line] = []
        while len(lines) < height and index < len(self.blocks):
            lines += self.blocks[index].lines(look)[row : row + height - len(lines)]
            self.stale |= self.blocks[index].stale
            index, row = index + 1, 0
        return lines + [[] for _ in range(height - len(lines))]


def _sender(sender: str | None) -> str:
    return "" if not sender or sender.partition(":")[0] == "user" else sender
