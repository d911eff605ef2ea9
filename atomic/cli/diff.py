"""`atomic diff`, which prints a patch for a program and a readable one for a person."""

import sys
from typing import Any

import click

from atomic.cli import output
from atomic.cli.derived import arguments_of, parameters_of, with_runtime
from atomic.cli.file_text import diff_body, diff_notes
from atomic.control.table import OPERATIONS
from atomic.values.records import to_json


@click.command(params=parameters_of(OPERATIONS["diff"]), help=OPERATIONS["diff"].doc)
def diff(**values: Any) -> None:
    if sys.stdout.isatty() and not output.wants_json():
        values["readable"] = True
    changes = with_runtime(lambda runtime: runtime.diff(**arguments_of(values)))
    if output.wants_json():
        output.print_json(to_json(changes))
        return
    if changes.patch is None or values["readable"]:
        output.show(diff_body(changes))
    else:
        # An exact patch has no escape sequence, and must keep its line endings and its encoding.
        sys.stdout.buffer.write(changes.patch.encode())
        sys.stdout.buffer.flush()
    for note in diff_notes(changes):
        output.tell(note)
