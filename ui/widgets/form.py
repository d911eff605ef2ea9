"""The input picker: one typed field for each of a workflow's inputs."""

import json
import typing
from collections.abc import Mapping, Sequence

from atomic.authoring.inputs import Parameter
from atomic.journal.codec import as_json
from atomic.ui.terminal.keys import Keys
from atomic.ui.terminal.lines import Line, clamp, hang, length, paragraph, shorten
from atomic.ui.widgets.dialogs import Dialog
from atomic.ui.widgets.editor import Editor
from atomic.values.checking import check
from atomic.values.errors import InvalidInput
from atomic.values.type_hints import describe


def _typed(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(as_json(value), ensure_ascii=False)


class _Field:
    def __init__(self, keys: Keys, parameter: Parameter, given: Mapping[str, object]) -> None:
        self.parameter, kind = parameter, parameter.kind
        values = (True, False) if kind is bool else typing.get_args(kind) * (typing.get_origin(kind) is typing.Literal)
        self.choices = [_typed(value) for value in values]
        self.default = "" if parameter.required else _typed(parameter.default)
        self.editor = Editor(keys, _typed(given[parameter.name]) if parameter.name in given else "")

    def cycle(self, step: int) -> None:
        now = self.editor.text or self.default
        place = self.choices.index(now) + step if now in self.choices else 0
        self.editor.set(self.choices[place % len(self.choices)])

    def read(self) -> dict[str, object]:
        """Nothing for a field that is left to its default."""
        parameter = self.parameter
        if not self.editor.text.strip():
            if parameter.required:
                raise InvalidInput(f"{parameter.name} is required.")
            return {}
        check(value := parameter.read(self.editor.text), parameter.kind, parameter.name)
        return {parameter.name: value}

    def draw(self, width: int, focused: bool) -> list[Line]:
        parameter, now = self.parameter, self.editor.text or self.default
        kind = "" if self.choices else f"  {describe(parameter.kind)}"
        name = [("accent bold" if focused else "bold", parameter.name), ("warning", " *" * parameter.required)]
        rows = [shorten([*name, ("faint", kind)], width - 2)]
        rows += paragraph(parameter.description, width - 2, "muted")[:3] if focused and parameter.description else []
        if self.choices:
            row = [("accent", f"◉ {each}  ") if each == now else ("muted", f"○ {each}  ") for each in self.choices]
            rows.append(row if length(row) <= width else [("accent", f"◂ {now} ▸")])
        else:
            edge = ("accent" if focused else "faint", "▏")
            rows += hang(edge, self.editor.draw(width - 3, 5 if focused else 1, self.default, focused), edge)
        return hang(("accent bold", "❯ " if focused else "  "), rows)


class Form(Dialog):
    def __init__(
        self, keys: Keys, title: str, about: str, parameters: Sequence[Parameter], given: Mapping[str, object]
    ) -> None:
        super().__init__(keys, title)
        self.heading = [about] if about else []
        self._fields = [_Field(keys, parameter, given) for parameter in parameters]
        missing = (n for n, each in enumerate(parameters) if each.required and each.name not in given)
        self._focus(next(missing, 0))

    def _focus(self, number: int) -> None:
        self._at = number % len(self._fields)
        field = self._fields[self._at]
        self.editor = None if field.choices else field.editor

    def hints(self) -> list[tuple[str, str]]:
        return [("enter", "run"), ("tab", "next"), ("" if self.editor else "←→", "change")]

    def press(self, key: str) -> None:
        field = self._fields[self._at]
        if key == "enter":
            self._submit()
        elif key in ("tab", "shift+tab") or (key in ("up", "down") and "\n" not in field.editor.text):
            self._focus(self._at + (1 if key in ("tab", "down") else -1))
        elif not field.choices:
            field.editor.key(key)
        elif key in ("left", "right", " "):
            field.cycle(-1 if key == "left" else 1)

    def _submit(self) -> None:
        inputs: dict[str, object] = {}
        for number, field in enumerate(self._fields):
            try:
                inputs |= field.read()
            except InvalidInput as error:
                self.problem = str(error)
                return self._focus(number)
        self.finish(inputs)

    def controls(self, width: int, height: int) -> list[Line]:
        drawn = [field.draw(width, number == self._at) for number, field in enumerate(self._fields)]
        rows = [row for field in drawn for row in field]
        top = clamp(sum(map(len, drawn[: self._at + 1])) + 1 - height, 0, len(rows) - height)
        return rows[top : top + height]
