"""The input picker: one typed field for each of a workflow's inputs."""

import json
import typing
from collections.abc import Mapping, Sequence

from atomic.authoring.inputs import Parameter
from atomic.journal.codec import as_json
from atomic.ui.terminal.keys import KeyBindings
from atomic.ui.terminal.lines import Line, clamp, hang, length, paragraph, shorten
from atomic.ui.widgets.dialogs import Dialog
from atomic.ui.widgets.editor import Editor
from atomic.values.errors import InvalidInput
from atomic.values.type_hints import describe


def _as_text(value: object) -> str:
    """Return an input's value as the user would type it."""
    return value if isinstance(value, str) else json.dumps(as_json(value), ensure_ascii=False)


def _possible_values(kind: object) -> tuple[object, ...]:
    """Return every value of a type that has only a few, and nothing for any other type."""
    if kind is bool:
        return (True, False)
    if typing.get_origin(kind) is typing.Literal:
        return typing.get_args(kind)
    return ()


class _Field:
    """One input of the form, which is either a choice or a text."""

    def __init__(self, keys: KeyBindings, parameter: Parameter, given: Mapping[str, object]) -> None:
        self.parameter = parameter
        self.choices = [_as_text(value) for value in _possible_values(parameter.kind)]
        self.default = "" if parameter.required else _as_text(parameter.default)
        self.editor = Editor(keys, _as_text(given.get(parameter.name, "")))

    def cycle(self, step: int) -> None:
        """Move to the next choice, or with -1 to the one before."""
        current = self.editor.text or self.default
        index = self.choices.index(current) + step if current in self.choices else 0
        self.editor.set(self.choices[index % len(self.choices)])

    def read(self) -> dict[str, object]:
        """Return the input by its name, or nothing if it is left to its default. Raises `InvalidInput`."""
        parameter = self.parameter
        if not self.editor.text.strip():
            if parameter.required:
                raise InvalidInput(f"{parameter.name} is required.")
            return {}
        value = parameter.read(self.editor.text)
        parameter.accept(value)
        return {parameter.name: value}

    def draw(self, width: int, *, focused: bool) -> list[Line]:
        """Return the input's name, its description if it has the focus, and its value."""
        parameter = self.parameter
        title = [("accent bold" if focused else "bold", parameter.name)]
        if parameter.required:
            title.append(("warning", " *"))
        if not self.choices:
            title.append(("faint", f"  {describe(parameter.kind)}"))
        rows = [shorten(title, width - 2)]
        if focused and parameter.description:
            rows += paragraph(parameter.description, width - 2, "muted")[:3]
        if self.choices:
            rows.append(self._draw_choices(width))
        else:
            edge = ("accent" if focused else "faint", "▏")
            rows += hang(edge, self.editor.draw(width - 3, 5 if focused else 1, self.default, focused=focused), edge)
        return hang(("accent bold", "❯ " if focused else "  "), rows)

    def _draw_choices(self, width: int) -> Line:
        current = self.editor.text or self.default
        row = [("accent", f"◉ {each}  ") if each == current else ("muted", f"○ {each}  ") for each in self.choices]
        return row if length(row) <= width else [("accent", f"◂ {current} ▸")]


class Form(Dialog):
    """Asks for a workflow's inputs, starting from those that are `given`. It answers with the inputs by name."""

    def __init__(
        self, keys: KeyBindings, title: str, about: str, parameters: Sequence[Parameter], *, given: Mapping[str, object]
    ) -> None:
        super().__init__(keys, title)
        self.heading = [about] if about else []
        self._fields = [_Field(keys, parameter, given) for parameter in parameters]
        missing = (index for index, each in enumerate(parameters) if each.required and each.name not in given)
        self._focus_on(next(missing, 0))

    def _focus_on(self, index: int) -> None:
        self._focus = index % len(self._fields)
        field = self._fields[self._focus]
        self.editor = None if field.choices else field.editor

    def hints(self) -> list[tuple[str, str]]:
        keys = [("enter", "run"), ("tab", "next")]
        if self._fields[self._focus].choices:
            keys.append(("←→", "change"))
        return keys

    def press(self, key: str) -> None:
        field = self._fields[self._focus]
        has_one_line = "\n" not in field.editor.text
        if key == "enter":
            self._submit()
        elif key == "tab" or (key == "down" and has_one_line):
            self._focus_on(self._focus + 1)
        elif key == "shift+tab" or (key == "up" and has_one_line):
            self._focus_on(self._focus - 1)
        elif not field.choices:
            field.editor.key(key)
        elif key in ("left", "right", " "):
            field.cycle(-1 if key == "left" else 1)

    def _submit(self) -> None:
        inputs: dict[str, object] = {}
        for index, field in enumerate(self._fields):
            try:
                inputs |= field.read()
            except InvalidInput as error:
                self.problem = str(error)
                self._focus_on(index)
                return
        self.finish(inputs)

    def controls(self, width: int, height: int) -> list[Line]:
        rows: list[Line] = []
        end_of_focus = 0
        for index, field in enumerate(self._fields):
            rows += field.draw(width, focused=index == self._focus)
            if index == self._focus:
                end_of_focus = len(rows)
        top = clamp(end_of_focus + 1 - height, 0, len(rows) - height)
        return rows[top : top + height]
