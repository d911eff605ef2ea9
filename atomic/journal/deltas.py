"""Compresses a content with Zstandard, alone or as a delta against another content, which is called its base."""

import sys
from collections.abc import Iterable

from atomic.journal.store import PackedContent
from atomic.values import limits

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_LONGEST_CHAIN = 200
_MOST_BYTES_IN_A_CHAIN = 256 * 2**20
"""Reading a delta means unpacking its base, and the base of that. These two bound how long that takes."""
_SMALLEST_BASE = 8
"""Zstandard takes no shorter dictionary."""


def pack(data: bytes, base: bytes | None = None) -> bytes:
    """Return the data compressed. With a base, whatever the two have in common takes almost no room."""
    if base is None:
        return zstd.compress(data)
    options: dict[int, int] = {
        zstd.CompressionParameter.window_log: max(10, (len(base) + len(data)).bit_length()),
        zstd.CompressionParameter.enable_long_distance_matching: 1,
    }
    return zstd.compress(data, options=options, zstd_dict=zstd.ZstdDict(base, is_raw=True).as_prefix)


def unpack(body: bytes, base: bytes | None = None) -> bytes:
    """Return what `pack` was given. Raises `ValueError` if the body is damaged, or holds more than is ever stored."""
    prefix = zstd.ZstdDict(base, is_raw=True).as_prefix if base is not None else None
    decompressor = zstd.ZstdDecompressor(prefix)
    try:
        data = decompressor.decompress(body, limits.STORED_FILE_BYTES + 1)
    except zstd.ZstdError as error:
        raise ValueError(f"a file's stored content is damaged ({error})") from error
    if not decompressor.eof:
        raise ValueError("a file's stored content is cut short, or too large")
    return data


class Unpacker:
    """Gives the bytes of packed contents. It must be given the bases of all of them too."""

    def __init__(self, packed: Iterable[PackedContent]) -> None:
        self._packed = {row.id: row for row in packed}
        self._unpacked: dict[str, bytes] = {}

    def __contains__(self, content: str) -> bool:
        return content in self._packed

    def add(self, row: PackedContent, data: bytes) -> None:
        """Take in one more content, whose bytes are known."""
        self._packed[row.id] = row
        self._unpacked[row.id] = data

    def _chain(self, content: str) -> list[PackedContent]:
        """Return the content, its base, the base of that, and so on."""
        chain = [self._packed[content]]
        while base := chain[-1].base:
            chain.append(self._packed[base])
        return chain

    def depth(self, content: str) -> int:
        """Return how many contents must be unpacked to get this one, which is one if it is stored whole."""
        return len(self._chain(content))

    def data(self, content: str) -> bytes:
        """Return a content's bytes."""
        data = None
        to_unpack = []
        for row in self._chain(content):
            if row.id in self._unpacked:
                data = self._unpacked[row.id]
                break
            to_unpack.append(row)
        for row in reversed(to_unpack):
            data = unpack(row.body, data)
        assert data is not None
        self._unpacked[content] = data
        return data

    def suits_as_base(self, content: str) -> bool:
        """Return whether the content is here, and a delta against it would still be quick to read."""
        if content not in self._packed:
            return False
        length = self.depth(content)
        size = len(self.data(content))
        return size >= _SMALLEST_BASE and length < _LONGEST_CHAIN and length * size < _MOST_BYTES_IN_A_CHAIN
