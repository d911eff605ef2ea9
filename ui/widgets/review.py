"""The dialog of `ctx.ui.review`: the question, the files and their diff, and a box for feedback."""

from atomic.control.views import PendingInput
from atomic.delivery.review_diff import ReviewDiff
from atomic.ui.terminal.keys import KeyBindings
from atomic.ui.terminal.lines import Line, box, hang, hints, paragraph, rule
from atomic.ui.widgets.dialogs import Dialog
from atomic.ui.widgets.diffs import DiffPane
from atomic.ui.widgets.editor import Editor
from atomic.ui.widgets.questions import split_message

_CHOICES = {True: "Approve", False: "Decline"}
_MOST_NAMED = 5


class ReviewDialog(Dialog):
    """Answers true, false or the feedback. Nothing is chosen at first, so a stray Enter approves nothing."""

    fills_screen = True

    def __init__(self, keys: KeyBindings, question: PendingInput, diff: ReviewDiff) -> None:
        message, rest = split_message(question.message)
        super().__init__(keys, "Review", message)
        self.style = "question"
        self._feedback = self.editor = Editor(keys)
        self._pane = DiffPane(diff.files, [file.patch for file in diff.files], _notes(question, diff), rest or "")
        self._choice: bool | None = None

    def hints(self) -> list[tuple[str, str]]:
        if self._feedback.text:
            keys = [(self.keys.label("tui.input.submit"), "send the feedback")]
            keys.append((self.keys.label("tui.input.newLine"), "new line"))
        else:
            keys = [("←→", "choose"), (self.keys.label("tui.input.submit"), "answer")]
        return [*keys, *self._pane.hints(), ("esc", "close")]

    def press(self, key: str) -> None:
        text = self._feedback.text
        moves_in_feedback = "\n" in text and key in ("up", "down")
        if self.keys.matches(key, "tui.input.submit"):
            if text.strip():
                self.finish(text)
            elif self._choice is not None:
                self.finish(self._choice)
        elif not text and key in ("left", "right"):
            self._choice = key == "left"
        elif moves_in_feedback or not self._pane.key(key):
            self._feedback.key(key)
            self._choice = None

    def paste(self, text: str) -> None:
        super().paste(text)
        self._choice = None

    def wheel(self, down: int) -> None:
        self._pane.scroll(3 * down)

    def draw(self, width: int, height: int) -> list[Line]:
        inner = width - 4
        room = height - 3
        field = self._feedback.draw(inner - 2, max(1, min(4, room // 5)), "Or type what should change")
        controls = [self._draw_choices(), *hang(("accent bold", "❯ "), field)]
        question = paragraph(self.message, inner, "bold")
        most = max(1, room // 3)
        if len(question) > most:
            question[most - 1 :] = [[*question[most - 1], ("muted", " …")]]
        pane_rows = room - len(question) - len(controls) - 2
        pane = [[], *self._pane.draw(inner, pane_rows), rule([], inner)] if pane_rows > 1 else []
        framed = box([("question bold", self.title)], [*question, *pane, *controls], width, self.style)
        return [*framed, [("", " "), *hints(self.hints(), width - 1)]]

    def _draw_choices(self) -> Line:
        line: Line = []
        for value, label in _CHOICES.items():
            if value is self._choice:
                line.append(("accent bold", f"◉ {label}   "))
            else:
                line.append(("faint" if self._feedback.text else "", f"○ {label}   "))
        return line


def _notes(question: PendingInput, diff: ReviewDiff) -> list[str]:
    """Return what the reviewer must know that the diff does not show."""
    preface = str(question.details).partition(diff.summary()[0])[0].strip()
    notes = [preface] if preface else []
    return notes + diff.warnings(_MOST_NAMED)
