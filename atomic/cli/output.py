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

_json_stream: TextIO | None = None
"""The real standard output, once it has been reserved for JSON."""
_has_printed_json = False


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
    """Keep standard output for JSON. What a workflow or its subprocesses print goes to standard error from now on."""
    global _json_stream
    if _json_stream is None:
        sys.stdout.flush()
        _json_stream = os.fdopen(os.dup(1), "w", encoding="utf-8")
        os.dup2(2, 1)
        sys.stdout = sys.stderr


def wants_json() -> bool:
    """Return whether standard output is reserved for JSON."""
    return _json_stream is not None


def print_json(data: Json) -> None:
    """Print one value on one line. It is ASCII, so that no control character in it can reach a terminal."""
    global _has_printed_json
    print(json.dumps(data).replace("\x7f", "\\u007f"), file=_json_stream, flush=True)
    _has_printed_json = True


def finish_json() -> None:
    """Print `{"ok": true}` if JSON was asked for and the command has printed none."""
    if wants_json() and not _has_printed_json:
        print_json({"ok": True})


def show(text: str) -> None:
    """Print a result on standard output, with its control characters made visible."""
    if text:
        print(printable(text), flush=True)


def result(text: str, data: Json) -> None:
    """Print a command's result: the text, or with `--json` the data."""
    if wants_json():
        print_json(data)
    else:
        show(text)


def tell(text: str) -> None:
    """Print a remark on standard error. This never fails, even if the terminal has closed."""
    with contextlib.suppress(OSError):
        print(printable(text), file=sys.stderr, flush=True)


def fail(error: AtomicError) -> int:
    """Report the error, and return the exit status."""
    tell(str(error))
    if wants_json():
        print_json({"error": error_json(error)})
    return 2 if isinstance(error, InvalidInput) else 1
