"""A chat's transcript on the screen: the agent's conversation and the app's own messages, as blocks that scroll."""

from typing import NamedTuple

from atomic.control.lifecycle import Notice
from atomic.ui.chat.cards import DrawOptions, TranscriptBlock
from atomic.ui.terminal.lines import Line
from atomic.ui.widgets.values import MOST_TEXT

_NOTICE_HEADINGS = {"heartbeat": "is still running", "budget_warning": "is near its budget"}
_VERB_AFTER_NOTICE = {
    "started": "connect",
    "resumed": "connect",
    "paused": "resume",
    "quit": "resume",
    "failed": "resume",
    "blocked": "resume",
}
_NOTICE_STYLES = {
    "completed": "success",
    "failed": "error",
    "blocked": "error",
    "budget_warning": "warning",
    "paused": "warning",
    "quit": "warning",
    "cancelled": "muted",
    "heartbeat": "muted",
}


class _Position(NamedTuple):
    block: int
    line: int


class TranscriptPane:
    """The blocks of a chat, and how far the user has scrolled. A frame draws only the blocks that it shows."""

    def __init__(self) -> None:
        self.blocks: list[TranscriptBlock] = []
        self.stale = False
        """Whether the last frame showed a block that has since changed."""
        self._streaming = 0
        """How many of the last blocks belong to an answer that is still arriving."""
        self._scrolled_to: _Position | None = None
        """What is at the top of the view, or `None` while the view follows the end."""
        self._last_options = DrawOptions(80)
        self._last_height = 1
        self._last_top = _Position(0, 0)

    def clear(self) -> None:
        """Start again with no blocks."""
        self.blocks = []
        self._streaming = 0
        self._scrolled_to = None

    def continue_with(self, settled: list[TranscriptBlock], streaming: list[TranscriptBlock]) -> None:
        """Replace the blocks of the streaming answer with those that are now settled, and those still streaming."""
        self.blocks[len(self.blocks) - self._streaming :] = [*settled, *streaming]
        self._streaming = len(streaming)

    def add(self, role: str, text: str, title: str = "", style: str = "") -> TranscriptBlock:
        """Add a block, and return it. It goes before an answer that is still streaming, which stays whole."""
        block = TranscriptBlock(role, text, title, style)
        self.blocks.insert(len(self.blocks) - self._streaming, block)
        return block

    def add_printed(self, text: str) -> None:
        """Add what the process has printed, to the last block if that is printed text too."""
        settled = len(self.blocks) - self._streaming
        if settled and self.blocks[settled - 1].role == "printed":
            block = self.blocks[settled - 1]
        else:
            block = self.add("printed", "")
        block.text = (block.text + text)[-MOST_TEXT:]

    def add_notice(self, notice: Notice) -> None:
        """Add a run's notice, without the words that are meant for the model. A heartbeat replaces the one before."""
        if notice.kind == "awaiting_input":  # The panel shows the question, and clears it once it is answered.
            return
        remark = notice.detail if notice.result is None else notice.reason
        lines = [remark] if remark else []
        if notice.kind in _VERB_AFTER_NOTICE:
            lines.append(f"/workflow {_VERB_AFTER_NOTICE[notice.kind]} {notice.run_id}")
        text = "\n".join(lines)
        title = f"{notice.name} {_NOTICE_HEADINGS.get(notice.kind, notice.kind)} · {notice.run_id[:8]}"
        if notice.kind == "heartbeat" and self.blocks[-1].title == title:
            self.blocks[-1].text = text
        else:
            block = self.add("notice", text, title, _NOTICE_STYLES.get(notice.kind, "accent"))
            block.details = notice.result

    # Scrolling and drawing.

    @property
    def at_end(self) -> bool:
        """Whether the view follows the end of the transcript."""
        return self._scrolled_to is None

    def scroll(self, lines: int) -> None:
        """Move the view down by this many lines, or up if the number is negative."""
        self._scrolled_to = self._moved(self._scrolled_to or self._last_top, lines, self._last_options)

    def page(self, pages: int) -> None:
        """Move the view by whole screens, which overlap by two lines."""
        self.scroll(pages * max(1, self._last_height - 2))

    def scroll_to_end(self) -> None:
        """Follow the end of the transcript again."""
        self._scrolled_to = None

    def draw(self, options: DrawOptions, height: int) -> list[Line]:
        """Return exactly `height` lines."""
        last_page = self._moved(_Position(len(self.blocks), 0), -height, options)
        if self._scrolled_to and self._scrolled_to >= last_page:
            self._scrolled_to = None
        self._last_options = options
        self._last_height = height
        self._last_top = self._scrolled_to or last_page
        self.stale = False
        lines: list[Line] = []
        index, first_line = self._last_top
        while len(lines) < height and index < len(self.blocks):
            block = self.blocks[index]
            lines += block.lines(options)[first_line : first_line + height - len(lines)]
            self.stale |= block.stale
            index += 1
            first_line = 0
        return lines + [[] for _ in range(height - len(lines))]

    def _moved(self, start: _Position, lines: int, options: DrawOptions) -> _Position:
        """Return the position so many lines after `start`. Only the blocks on the way are drawn."""
        index = min(start.block, len(self.blocks))
        line = start.line + lines
        while line < 0 and index > 0:
            index -= 1
            line += len(self.blocks[index].lines(options))
        while index < len(self.blocks):
            size = len(self.blocks[index].lines(options))
            if line < size:
                break
            index += 1
            line -= size
        return _Position(index, max(0, line))
