"""Lets events hold file names that are not UTF-8, which JSON cannot.

Python gives each stray byte of such a name a lone surrogate. A row has in its place a null character, which no name
has, and the byte in hexadecimal.
"""

import json
import re

import msgspec

from atomic.values.records import Json

_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_ESCAPE = re.compile(r"\\\\|\\u0000([89a-f][0-9a-f])")
"""An escaped backslash is matched too, so that it is not taken for the start of an escape."""


def dump_with_names(event: msgspec.Struct) -> bytes:
    """Return the row of an event that names files."""
    try:
        return msgspec.json.encode(event)
    except UnicodeEncodeError:
        text = json.dumps(msgspec.to_builtins(event), ensure_ascii=False)
        return _STRAY_BYTE.sub(lambda stray: f"\\u0000{ord(stray[0]) & 0xFF:02x}", text).encode()


def with_names_restored(data: Json) -> Json:
    """Return the data of such a row with its names as they were."""
    row = msgspec.json.encode(data)
    if b"\\u0000" not in row:
        return data
    return json.loads(_ESCAPE.sub(lambda escape: f"\\udc{escape[1]}" if escape[1] else escape[0], row.decode()))
