"""A dialog for each kind of question that a run or an agent asks."""

import functools
import json
from collections.abc import Callable
from typing import Any

import urwid

from atomic.control.views import PendingInput
from atomic.ui.terminal.keys import Keys
from atomic.ui.terminal.lines import CURSOR, Line, crop, hang, joined, paragraph, styled
from atomic.ui.widgets.dialogs import Dialog, Picker, Row, TextDialog, confirm
from atomic.ui.widgets.editor import Editor
from atomic.ui.widgets.markdown import code
from atomic.values.records import Json

TITLE = "AWAITING INPUT"


class Questionnaire(Dialog):
    """One question after another. Each takes an option, several where it allows that, or the user's own words."""

    def __init__(self, keys: Keys, questions: list[Json]) -> None:
        super().__init__(keys, TITLE)
        self._questions = questions
        self._answers: list[Json] = [None] * len(questions)
        self._fields = [Editor(keys) for _ in questions]
        self._ticked: list[set[int]] = [set() for _ in questions]
        self._show(0)

    def _show(self, number: int) -> None:
        self._number, self._row, question = number, 0, self._questions[number]
        self.message, self.editor, self._options = question["question"], self._fields[number], question["options"]
        self._several = bool(question.get("multiSelect"))

    def hints(self) -> list[tuple[str, str]]:
        more = [("space" * self._several, "tick"), ("shift+tab" * bool(self._number), "back")]
        return [("↑↓", "move"), ("enter", "answer"), *more]

    def paste(self, text: str) -> None:
        self._row = len(self._options)
        super().paste(text)

    def press(self, key: str) -> None:
        own, field = len(self._options), self._fields[self._number]
        if key in ("up", "down"):
            self._row = (self._row + (1 if key == "down" else -1)) % (own + 1)
        elif key == "shift+tab":
            self._show(max(0, self._number - 1))
        elif key == " " and self._several and self._row < own:
            self._ticked[self._number] ^= {self._row}
        elif key != "enter":
            self._row = own if field.key(key) else self._row
        elif self._row < own:
            labels = [self._options[n]["label"] for n in sorted(self._ticked[self._number]) or [self._row]]
            self._answer(labels if self._several else labels[0])
        elif field.text.strip():
            self._answer(field.text)

    def _answer(self, answer: Json) -> None:
        self._answers[self._number] = answer
        if self._number + 1 < len(self._questions):
            self._show(self._number + 1)
        else:
            self.finish(self._answers)

    def controls(self, width: int, height: int) -> list[Line]:
        entries = []
        for number, option in enumerate(self._options):
            tick = ("[x] " if number in self._ticked[self._number] else "[ ] ") * self._several
            here = number == self._row
            rows = paragraph(tick + option["label"], width - 2, "accent bold" if here else "")
            about = option.get("description")
            entries.append(rows + (hang(("", "  "), paragraph(about, width - 4, "muted")) if about else []))
        entries.append(self._fields[self._number].draw(width - 2, 3, "Your own answer", self._row == len(entries)))
        marked = [hang(("accent bold", "❯ " if n == self._row else "  "), rows) for n, rows in enumerate(entries)]
        steps = (
            ("accent bold" if n == self._number else "muted", each.get("header") or f"Question {n + 1}")
            for n, each in enumerate(self._questions)
        )
        head = [joined(steps)] if len(self._questions) > 1 else []
        top = max(0, len(head) + sum(map(len, marked[: self._row + 1])) - height)
        return [*head, *(row for rows in marked for row in rows)][top : top + height]


class Custom(Dialog):
    """An author's own urwid widget. An error in it is shown, and leaves the question open."""

    def __init__(self, keys: Keys, message: str, factory: Callable[..., Any] | None) -> None:
        super().__init__(keys, TITLE, message)
        self._widget: Any = None
        self._size: tuple[int, ...] = (40,)
        self._failure = "Its widget is in the process that has the run. Answer there, or as `atomic status` shows."
        if factory:
            self._widget = self._guarded(lambda: factory(self.finish))

    def _guarded(self, call: Callable[[], Any]) -> Any:
        try:
            return call()
        except Exception as error:
            self._widget, self._failure = None, f"The workflow's widget failed: {error!r}"

    def key(self, key: str) -> None:
        spelt = key if len(key) == 1 else key.replace("alt+", "meta ").replace("+", " ").replace("page", "page ")
        taken = self._widget and self._guarded(lambda: self._widget.selectable() and not self._send(spelt))
        if not taken:
            super().key(key)

    def _send(self, key: str) -> object:
        return self._widget.keypress(self._size, "esc" if key == "escape" else key)

    def paste(self, text: str) -> None:
        for character in text.replace("\n", " "):
            self.key(character)

    def _render(self, width: int, height: int) -> list[Line]:
        self._size = (width,) if urwid.FLOW in self._widget.sizing() else (width, min(height, 16))
        canvas = self._widget.render(self._size, focus=True)
        rows = [[(_style(mark), data.decode(errors="replace")) for mark, _, data in row] for row in canvas.content()]
        x, y = canvas.cursor or (0, 0)
        if canvas.cursor:
            rows[y] = styled([*crop(rows[y], 0, x), CURSOR, *crop(rows[y], x, width)], "on:surface")
        return rows[max(0, y + 1 - height) :][:height]

    def controls(self, width: int, height: int) -> list[Line]:
        rows = None if self._widget is None else self._guarded(lambda: self._render(width, height))
        return rows or paragraph(self._failure, width, "warning")


def _style(attribute: object) -> str:
    return attribute if isinstance(attribute, str) else ""


def dialog_for(keys: Keys, question: PendingInput, factory: Callable[..., Any] | None = None) -> Dialog:
    dialog: Dialog
    match question.kind:
        case "confirm":
            dialog = confirm(keys, TITLE, question.message)
        case "select":
            choices = question.choices or ()
            dialog = Picker(
                keys, TITLE, [Row(each, each) for each in choices], question.message, search=len(choices) > 9
            )
            dialog.chosen = None
        case "questionnaire":
            dialog = Questionnaire(keys, question.details["questions"])
        case "custom":
            dialog = Custom(keys, question.message, factory)
        case kind:
            dialog = TextDialog(
                keys, TITLE, question.message, question.initial or "", rows=12 if kind == "editor" else 4
            )
    dialog.style = "question"
    if question.details is not None and question.kind != "questionnaire":
        text, language = question.details, ""
        if not isinstance(text, str):
            text, language = json.dumps(text, indent=2, ensure_ascii=False), "json"
        elif "\n@@ " in text:
            language = "diff"
        dialog.details = functools.lru_cache(1)(functools.partial(code, text, language))
    return dialog
