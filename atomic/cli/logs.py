"""`atomic logs`, which prints what a run's commands print."""

import os
import sys

import click

from atomic.cli import output
from atomic.cli.derived import shared_options, with_runtime
from atomic.control.runtime import Runtime
from atomic.control.step_output import Printed
from atomic.values.command_text import COLOUR_CODE, with_colours, without_colours
from atomic.values.records import to_json
from atomic.values.terminal import one_line, printable

_RESET_COLOURS = "\x1b[0m"
_REWRITE_ROW = "\r\x1b[2K"
_LONGEST_OPEN_LINE = 1 << 16
"""A line that grows past this many characters is broken, so that following it takes bounded time and memory."""


class _Printer:
    """Prints whole lines, so that steps which run together do not mix. A terminal also gets the line under way."""

    def __init__(self, *, headings: bool) -> None:
        self._is_terminal = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
        self._has_colours = self._is_terminal and not os.environ.get("NO_COLOR")
        self._has_headings = headings
        self._latest: Printed | None = None
        """The piece that was printed last."""
        self._open_lines: dict[str | None, Printed] = {}
        """For each step, the line that it has not ended yet."""
        self._on_last_row = ""
        """What the terminal shows of an open line."""

    def add(self, piece: Printed) -> None:
        text = piece.text
        if open_line := self._open_lines.pop(piece.step_id, None):
            text = open_line.text + ("\n" if piece.skipped else "") + text
        elif piece.skipped:
            text = f"[{piece.skipped:,} bytes are left out]\n{text}"
        end = text.rfind("\n") + 1
        if len(text) - end > _LONGEST_OPEN_LINE:
            text += "\n"
            end = len(text)
        if end:
            self._write(piece, text[:end])
        if text[end:]:
            self._open_lines[piece.step_id] = Printed(piece.step_id, piece.title, text[end:])
            if self._is_terminal:
                self._write(piece, text[end:])

    def finish(self) -> None:
        """Print the lines that their commands never ended."""
        for line in reversed(self._open_lines.values()):
            self._write(line, line.text + "\n")
        if self._has_colours:
            print(end=_RESET_COLOURS, flush=True)

    def _write(self, piece: Printed, text: str) -> None:
        shown = self._safe(text)
        before = self._heading_for(piece)
        if shown.startswith(self._on_last_row) and not before:
            written = shown.removeprefix(self._on_last_row)
        else:
            written = (_REWRITE_ROW if self._on_last_row else "") + before + shown
        print(end=written, flush=True)
        self._latest = piece
        self._on_last_row = shown.rpartition("\n")[2]

    def _heading_for(self, piece: Printed) -> str:
        """Return what goes before a piece if it is from another step than the last."""
        if self._latest is None:
            is_due = self._has_headings
        else:
            is_due = piece.step_id != self._latest.step_id
        if not is_due:
            return ""
        reset = _RESET_COLOURS if self._has_colours else ""
        return f"{reset}==> {one_line(piece.title or 'log')} <==\n"

    def _safe(self, text: str) -> str:
        if not self._has_colours:
            return printable(without_colours(text))
        parts = COLOUR_CODE.split(with_colours(text))  # Texts and codes take turns.
        return "".join(f"\x1b[{part}m" if place % 2 else printable(part) for place, part in enumerate(parts))


@click.command(params=shared_options())
@click.argument("run")
@click.argument("step", required=False)
@click.option("-f", "--follow", is_flag=True, help="Go on until the step ends, or no process has the run.")
@click.option("--last-bytes", type=click.IntRange(1), help="Print only this much of the end of each step's output.")
def logs(run: str, step: str | None, follow: bool, last_bytes: int | None) -> None:
    """Print what a run's commands have printed, and its lines of `ctx.log`.

    With --follow and --json, it prints one JSON value on each line.
    """

    async def print_pieces(runtime: Runtime) -> None:
        async with runtime.output(run, step, last_bytes=last_bytes, once=not follow) as pieces:
            if output.wants_json() and follow:
                async for piece in pieces:
                    output.print_json(to_json(piece))
            elif output.wants_json():
                output.print_json([to_json(piece) async for piece in pieces])
            else:
                printer = _Printer(headings=step is None)
                try:
                    async for piece in pieces:
                        printer.add(piece)
                finally:
                    printer.finish()

    with_runtime(print_pieces)
