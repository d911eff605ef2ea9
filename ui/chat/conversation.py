"""Shows an agent's conversation in a transcript, with a block for each row of the collector."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from atomic.agent.collector import AgentStatus, CallRow, Row, TranscriptCollector, event_from_json
from atomic.ui.chat.cards import TranscriptBlock
from atomic.ui.chat.transcript import TranscriptPane
from atomic.values.records import Json, from_json

if TYPE_CHECKING:
    from atomic.agent.conversation import TranscriptEntry

_SHOWN_BY_THE_APP = ("workflows", "shell")
"""The senders of what a chat's model is told about runs, and about the user's own commands."""


class ShownConversation:
    """Keeps a transcript's blocks up to date with an agent. A row keeps its block, and so what that has drawn."""

    def __init__(self, transcript: TranscriptPane) -> None:
        self._transcript = transcript
        self._collector = TranscriptCollector()
        self._rows_shown = 0
        """How many of the collector's rows have been given blocks."""
        self._streaming: dict[Row, TranscriptBlock] = {}
        self._open_calls: dict[Row, TranscriptBlock] = {}

    @property
    def status(self) -> AgentStatus:
        """What the agent is doing."""
        return self._collector.status

    def load(self, entries: Iterable["TranscriptEntry"]) -> None:
        """Replace all that the transcript shows with a stored conversation."""
        self._collector.load(entries)
        self._transcript.clear()
        self._rows_shown = 0
        self._streaming = {}
        self._open_calls = {}
        self._update_blocks(stored=True)

    def apply(self, event: object) -> None:
        """Take in the agent's next event."""
        self._collector.apply(event)
        self._update_blocks(stored=False)

    def take_streamed(self, event: Json) -> None:
        """Take in an item of a stage's `stream` subscription, which is a snapshot or an event."""
        if event["type"] == "snapshot":
            from atomic.agent.conversation import TranscriptEntry  # A graph opens without the agent's modules.

            self.load(from_json(event["entries"], list[TranscriptEntry]))
        else:
            self.apply(event_from_json(event))

    def _update_blocks(self, *, stored: bool) -> None:
        for row, block in list(self._open_calls.items()):
            _fill(block, row)
            if block.style:
                del self._open_calls[row]

        settled = []
        for row in self._collector.rows[self._rows_shown :]:
            block = self._block_of(row)
            if isinstance(row, CallRow):
                if row.result is None:
                    self._open_calls[row] = block
            elif row.role == "user" and row.sender in _SHOWN_BY_THE_APP:
                if not stored:
                    continue  # The notice or the command itself was shown when it came.
                block = TranscriptBlock("note", row.text)
            elif row.role in ("assistant", "thinking") and not row.text.strip():
                continue
            settled.append(block)
        self._rows_shown = len(self._collector.rows)

        self._streaming = {row: self._block_of(row) for row in self._collector.streaming}
        self._transcript.continue_with(settled, list(self._streaming.values()))

    def _block_of(self, row: Row) -> TranscriptBlock:
        block = self._streaming.get(row) or TranscriptBlock("tool" if isinstance(row, CallRow) else row.role)
        _fill(block, row)
        return block


def _fill(block: TranscriptBlock, row: Row) -> None:
    """Copy what a row now says into its block."""
    if isinstance(row, CallRow):
        block.title = row.name
        block.arguments = row.written_arguments
        block.text = row.output
        if row.result:
            block.details = row.result.details
            block.style = "error" if row.result.is_error else "success"
    else:
        block.text = row.text
        if row.sender and row.sender.partition(":")[0] != "user":
            block.title = row.sender
