"""The `read` and `ls` tools."""

import io
import itertools
import os
from collections.abc import Iterator
from typing import Annotated, BinaryIO

import msgspec

from atomic.agent.tools.file_access import FileAccess, open_file
from atomic.agent.tools.file_text import hidden_content
from atomic.agent.tools.images import image_of, image_type
from atomic.agent.tools.protocol import Output, ToolError
from atomic.agent.tools.seen import Seen
from atomic.agent.tools.truncation import clip, first_page, require_at_least
from atomic.values import limits
from atomic.values.messages import Text
from atomic.values.secrets import hide_keys


class ReadingTools(msgspec.Struct, frozen=True):
    """The tools that show files and folders. The model is sent each method's docstring."""

    files: FileAccess

    def read(
        self,
        path: str,
        offset: Annotated[int, "First line."] = 1,
        limit: Annotated[int, "Most lines."] = limits.TOOL_RESULT_LINES,
    ) -> Output | str:
        """Read a text file or an image. The number and tab before each line are not part of the file."""
        require_at_least(0, offset=offset)
        require_at_least(1, limit=limit)
        offset = max(offset, 1)
        limit = min(limit, limits.TOOL_RESULT_LINES)
        with self.files.reading(path) as real, open_file(real) as file:
            size = os.fstat(file.fileno()).st_size
            start = file.read(8192)
            file.seek(0)
            if image_type(start):
                image = image_of(file.read(limits.IMAGE_BYTES + 1))
                if image is None:
                    raise ToolError(f"{path} has {size:,} bytes. Scale a copy down to {limits.IMAGE_BYTES:,} or less.")
                return Output((Text(f"Image {path}"), image))
            if b"\0" in start:
                raise ToolError(f"{path} is binary or UTF-16 ({size:,} bytes). Inspect or convert it with bash.")
            if not start:
                return "[The file is empty.]"
            if size > limits.REWRITTEN_FILE_BYTES:
                return _page(file, offset, limit).text
            data = file.read()  # Once, so that the version is that of the very bytes which are shown.
        page = _page(io.BytesIO(data), offset, limit)
        if hidden := hidden_content(data):
            return f"{page.text}\n[This file {hidden}]"
        seen = Seen.of(self.files.show(real), data, page.whole_lines)
        return Output.of(page.text, details=seen.as_details())

    def ls(self, path: str = ".") -> str:
        """List a folder."""
        with self.files.reading(path) as real, os.scandir(real) as entries:
            names = sorted(map(_listed_name, entries), key=str.casefold)
        page, more = first_page(names, limits.TOOL_RESULT_LINES)
        if more:
            page.append(f"[{len(names) - len(page):,} more. Use find with a pattern.]")
        return "\n".join(page) or "[The folder is empty.]"


def _listed_name(entry: os.DirEntry[str]) -> str:
    if os.path.isdir(entry):
        return f"{entry.name}/"
    return entry.name


def _line_starts(file: BinaryIO) -> Iterator[bytes]:
    """Yield each line, or only the start of a very long one, so that no line can fill the memory."""
    while line := file.readline(8 * limits.READ_LINE_CHARACTERS):
        rest = line
        while rest and not rest.endswith(b"\n"):
            rest = file.readline(2**20)
        yield line


class _Page(msgspec.Struct, frozen=True):
    text: str
    whole_lines: range
    """The numbers of the lines that it shows, or none if it cuts one of them."""


def _page(file: BinaryIO, offset: int, limit: int) -> _Page:
    """Return up to `limit` numbered lines from line `offset` on. Raises `ToolError` if the file ends before it."""
    lines = _line_starts(file)
    skipped = sum(1 for _ in itertools.islice(lines, min(offset - 1, 2**62)))
    cut: set[int] = set()

    def numbered() -> Iterator[str]:
        for number, line in enumerate(lines, offset):
            if line.endswith(b"\n"):
                line = line[:-1].removesuffix(b"\r")
            encoding = "utf-8-sig" if number == 1 else "utf-8"
            text = hide_keys(line.decode(encoding, "replace"))
            if len(text) > limits.READ_LINE_CHARACTERS:
                cut.add(number)
                text = clip(text, limits.READ_LINE_CHARACTERS)
            yield f"{number}\t{text}"

    page, more = first_page(numbered(), limit)
    if not page:
        raise ToolError(f"offset {offset} is past the end: the file's last line is {skipped}.")
    shown = range(offset, offset + len(page))
    if more:
        page.append(f"[There is more. Continue with offset={shown.stop}.]")
    whole_lines = shown if cut.isdisjoint(shown) else range(0)
    return _Page("\n".join(page), whole_lines)
