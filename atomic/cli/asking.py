"""Asks a run's questions on the terminal that it runs in."""

import os
import sys
import termios

import click
import trio

from atomic.cli.live import LiveLines
from atomic.cli.output import tell
from atomic.cli.text import numbered, question_text
from atomic.control.views import PendingInput
from atomic.values.errors import InvalidInput
from atomic.values.questions import Question
from atomic.values.records import Json

_PROMPTS = {"confirm": "yes or no> ", "review": "yes, no, or what to change> "}


async def _read_line(prompt: str) -> str:
    """Return the next line that is typed, or raise `EOFError`. Cancelling leaves no reader behind."""
    print(prompt, end="", file=sys.stderr, flush=True)
    await trio.lowlevel.wait_readable(0)
    data = os.read(0, 1 << 16)
    if not data:
        raise EOFError
    return data.decode(errors="replace").rstrip("\r\n")


def _choice(line: str, choices: tuple[str, ...]) -> str:
    """Return the choice whose number was typed, or else the line itself."""
    if line not in choices and line.isdecimal() and 0 < int(line) <= len(choices):
        return choices[int(line) - 1]
    return line


class TerminalQuestions:
    """A `HumanInput` that asks one question at a time on standard error, and reads standard input."""

    def __init__(self, live: LiveLines) -> None:
        self._live = live
        self._turn = trio.Lock()

    async def __call__(self, request: PendingInput) -> Json:
        """Return the answer, or `None` if this terminal cannot give one."""
        if request.kind == "custom":
            return None
        async with self._turn:
            with self._live.suspended():
                termios.tcflush(0, termios.TCIFLUSH)  # What was typed before the question is no answer to it.
                try:
                    return await self._ask(request)
                except EOFError:
                    return None

    async def _ask(self, request: PendingInput) -> Json:
        if request.kind == "questionnaire":
            return [await self._ask_one_of_several(each) for each in request.details["questions"]]
        tell(question_text(request))
        if request.kind == "editor":
            await _read_line("Press Enter to open your editor. ")
            return await trio.to_thread.run_sync(lambda: click.edit(request.initial, require_save=False))
        question = Question(request.kind, request.message, request.choices)
        while True:
            line = await _read_line(_PROMPTS.get(request.kind, "> "))
            try:
                return question.accept(_choice(line, request.choices or ()))
            except InvalidInput as error:
                tell(str(error))

    async def _ask_one_of_several(self, question: Json) -> Json:
        choices = tuple(option["label"] for option in question["options"])
        tell("\n".join([question["question"], *numbered(choices)]))
        line = ""
        while not line.strip():
            line = await _read_line("> ")
        if question.get("multiSelect"):
            picked = [_choice(word.strip(), choices) for word in line.split(",")]
            return picked if set(picked) <= set(choices) else line
        return _choice(line, choices)
