"""A dialog for each kind of question that a run or an agent asks."""

import functools
from collections.abc import Callable
from typing import Any

import urwid

from atomic.control.views import PendingInput
from atomic.ui.terminal.keys import KeyBindings
from atomic.ui.terminal.lines import CURSOR, Line, crop, hang, joined, paragraph, stacked, styled
from atomic.ui.widgets.dialogs import Dialog, Picker, Row, TextDialog, confirm
from atomic.ui.widgets.editor import Editor
from atomic.ui.widgets.values import as_written, laid_out
from atomic.values.records import Json

_TITLE = "AWAITING INPUT"
_WIDGET_IS_ELSEWHERE = "Its widget is in the process that has the run. Answer there, or as `atomic status` shows."


def dialog_for(keys: KeyBindings, question: PendingInput, make_widget: Callable[..., Any] | None = None) -> Dialog:
    """Return the dialog that asks a question. A custom question needs the function that makes its author's widget."""
    dialog: Dialog
    message, rest = split_message(question.message)
    match question.kind:
        case "confirm":
            dialog = confirm(keys, _TITLE, message)
        case "select":
            rows = [Row(choice, choice) for choice in question.choices or ()]
            dialog = Picker(keys, _TITLE, rows, message, search=len(rows) > 9)  # Digits choose up to 9.
            dialog.chosen = None
        case "questionnaire":
            dialog = Questionnaire(keys, question.details["questions"])
        case "custom":
            dialog = CustomDialog(keys, message, make_widget)
        case "editor":
            dialog = TextDialog(keys, _TITLE, message, question.initial or "", rows=12)
        case _:
            dialog = TextDialog(keys, _TITLE, message, question.initial or "")
    dialog.style = "question"
    parts = [part for part in (rest, question.details) if part is not None]
    if parts and question.kind != "questionnaire":
        dialog.details = functools.lru_cache(1)(functools.partial(_draw_parts, laid_out, parts))
        dialog.other_details = functools.lru_cache(1)(functools.partial(_draw_parts, as_written, parts))
    return dialog


def split_message(message: str) -> tuple[str, str | None]:
    """Return the line of a message that must stay in view, which is its last if that asks, and any other lines."""
    lines = message.strip().split("\n")
    if len(lines) == 1:
        return message, None
    asking = lines.pop(-1 if lines[-1].rstrip().endswith("?") else 0)
    return asking, "\n".join(lines).strip("\n")


def _draw_parts(draw: Callable[[Json, int], list[Line]], parts: list[Json], width: int) -> list[Line]:
    return stacked(draw(part, width) for part in parts)


class Questionnaire(Dialog):
    """One question after another. Each takes an option, several where it allows that, or the user's own words."""

    def __init__(self, keys: KeyBindings, questions: list[Json]) -> None:
        super().__init__(keys, _TITLE)
        self._questions = questions
        self._answers: list[Json] = [None] * len(questions)
        self._fields = [Editor(keys) for _ in questions]
        self._ticked: list[set[int]] = [set() for _ in questions]
        self._show(0)

    def _show(self, index: int) -> None:
        question = self._questions[index]
        self.message = question["question"]
        self.editor = self._fields[index]
        self._index = index
        self._options = question["options"]
        self._takes_several = bool(question.get("multiSelect"))
        self._row = 0
        """The chosen option. The row after the last option is the field for the user's own words."""

    def hints(self) -> list[tuple[str, str]]:
        keys = [("↑↓", "move"), ("enter", "answer")]
        if self._takes_several:
            keys.append(("space", "tick"))
        if self._index > 0:
            keys.append(("shift+tab", "back"))
        return keys

    def paste(self, text: str) -> None:
        self._row = len(self._options)
        super().paste(text)

    def press(self, key: str) -> None:
        field = self._fields[self._index]
        field_row = len(self._options)
        if key in ("up", "down"):
            self._row = (self._row + (1 if key == "down" else -1)) % (field_row + 1)
        elif key == "shift+tab":
            self._show(max(0, self._index - 1))
        elif key == " " and self._takes_several and self._row < field_row:
            self._ticked[self._index] ^= {self._row}
        elif key != "enter":
            if field.key(key):
                self._row = field_row
        elif self._row < field_row:
            picked = sorted(self._ticked[self._index]) or [self._row]
            labels = [self._options[row]["label"] for row in picked]
            self._answer(labels if self._takes_several else labels[0])
        elif field.text.strip():
            self._answer(field.text)

    def _answer(self, answer: Json) -> None:
        self._answers[self._index] = answer
        if self._index + 1 < len(self._questions):
            self._show(self._index + 1)
        else:
            self.finish(self._answers)

    def controls(self, width: int, height: int) -> list[Line]:
        entries = [self._draw_option(row, width - 2) for row in range(len(self._options))]
        field = self._fields[self._index]
        entries.append(field.draw(width - 2, 3, "Your own answer", focused=self._row == len(self._options)))
        lines = [self._draw_progress()] if len(self._questions) > 1 else []
        top = 0
        for row, entry in enumerate(entries):
            lines += hang(("accent bold", "❯ " if row == self._row else "  "), entry)
            if row == self._row:
                top = max(0, len(lines) - height)
        return lines[top : top + height]

    def _draw_option(self, row: int, width: int) -> list[Line]:
        option = self._options[row]
        label = option["label"]
        if self._takes_several:
            label = f"[x] {label}" if row in self._ticked[self._index] else f"[ ] {label}"
        lines = paragraph(label, width, "accent bold" if row == self._row else "")
        if option.get("description"):
            lines += hang(("", "  "), paragraph(option["description"], width - 2, "muted"))
        return lines

    def _draw_progress(self) -> Line:
        return joined(
            ("accent bold" if index == self._index else "muted", question.get("header") or f"Question {index + 1}")
            for index, question in enumerate(self._questions)
        )


class CustomDialog(Dialog):
    """An author's own urwid widget. An error in it is shown, and leaves the question open."""

    def __init__(self, keys: KeyBindings, message: str, make_widget: Callable[..., Any] | None) -> None:
        super().__init__(keys, _TITLE, message)
        self._widget: Any = None
        self._size: tuple[int, ...] = (40,)
        self._why_no_widget = _WIDGET_IS_ELSEWHERE
        if make_widget:
            self._widget = self._guarded(make_widget, self.finish)

    def _guarded(self, function: Callable[..., Any], *args: object) -> Any:
        """Call code that uses the author's widget. If it raises, give the widget up and return `None`."""
        try:
            return function(*args)
        except Exception as error:
            self._widget = None
            self._why_no_widget = f"The workflow's widget failed: {error!r}"
            return None

    def key(self, key: str) -> None:
        if not self._widget or not self._guarded(self._offer_key, key):
            super().key(key)

    def _offer_key(self, key: str) -> bool:
        """Give the widget a key, and return whether it has used it."""
        return bool(self._widget.selectable()) and not self._widget.keypress(self._size, _urwid_spelling(key))

    def paste(self, text: str) -> None:
        for character in text.replace("\n", " "):
            self.key(character)

    def controls(self, width: int, height: int) -> list[Line]:
        rows = None if self._widget is None else self._guarded(self._render, width, height)
        return rows or paragraph(self._why_no_widget, width, "warning")

    def _render(self, width: int, height: int) -> list[Line]:
        self._size = (width,) if urwid.FLOW in self._widget.sizing() else (width, min(height, 16))
        canvas = self._widget.render(self._size, focus=True)
        rows = [
            [(_style_of(attribute), data.decode(errors="replace")) for attribute, _, data in row]
            for row in canvas.content()
        ]
        top = 0
        if canvas.cursor:
            x, y = canvas.cursor
            rows[y] = styled([*crop(rows[y], 0, x), CURSOR, *crop(rows[y], x, width)], "on:surface")
            top = max(0, y + 1 - height)
        return rows[top : top + height]


def _urwid_spelling(key: str) -> str:
    if len(key) == 1:
        return key
    if key == "escape":
        return "esc"
    return key.replace("alt+", "meta ").replace("+", " ").replace("page", "page ")


def _style_of(attribute: object) -> str:
    return attribute if isinstance(attribute, str) else ""
