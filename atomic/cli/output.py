"""Results go to standard output, and everything else to standard error."""

import contextlib
import io
import json
import os
import sys
from typing import TextIO

from atomic.system.jsonrpc import error_json
from atomic.values.errors import AtomicError, InvalidInput
from atomic.values.records import Json
from atomic.values.terminal import printable

_json_out: list[TextIO] = []
_printed: list[bool] = []


def escape_unencodable() -> None:
    """Make standard output escape what its encoding lacks, as standard error does, and not raise an error.

    A handler that the user chose in PYTHONIOENCODING stays. So does Python's choice for UTF-8 in the C locale, which
    prints a file name's own bytes and lacks no character.
    """
    stream = sys.stdout
    if not isinstance(stream, io.TextIOWrapper):
        return
    if stream.errors == "strict" or (stream.errors == "surrogateescape" and stream.encoding != "utf-8"):
        stream.reconfigure(errors="backslashreplace")


def reserve_stdout() -> None:
    """For `--json`: what a workflow or its subprocesses print goes to standard error from now on."""
    if not _json_out:
        sys.stdout.flush()
        _json_out.append(os.fdopen(os.dup(1), "w", encoding="utf-8"))
        os.dup2(2, 1)
        sys.stdout = sys.stderr


def wants_json() -> bool:
    return bool(_json_out)


def print_json(data: Json) -> None:
    """In ASCII, so that no control character in it can reach a terminal."""
    print(json.dumps(data).replace("\x7f", "\\u007f"), file=_json_out[0], flush=True)
    _printed[:] = [True]


def finish_json() -> None:
    """A command that has only words to say still gives a program one value."""
    if _json_out and not _printed:
        print_json({"ok": True})


def show(text: str) -> None:
    if text:
        print(printable(text), flush=True)


def result(text: str, data: Json) -> None:
    """A command's result: the text, or with `--json` the data."""
    if wants_json():
        print_json(data)
    else:
        show(text)


def tell(text: str) -> None:
    """Never fails: the terminal may have closed."""
    with contextlib.suppress(OSError):
        print(printable(text), file=sys.stderr, flush=True)


def fail(error: AtomicError) -> int:
    """Reports the error, and returns the exit status."""
    tell(str(error))
    if wants_json():
        print_json({"error": error_json(error)})
    return 2 if isinstance(error, InvalidInput) else 1
